//! Reads the text of a valid program that has one declaration or statement on each line. It panics on any other text.

use super::syntax::{Comparison, Expr, Operation, Program, Role, Statement, Tensor};

mod reducers;

/// The left-associative operators, from the loosest to the tightest.
const PRECEDENCE: [&[(&str, Operation)]; 3] = [
    &[
        ("<", Operation::Compare(Comparison::Less)),
        ("<=", Operation::Compare(Comparison::AtMost)),
        (">", Operation::Compare(Comparison::Greater)),
        (">=", Operation::Compare(Comparison::AtLeast)),
        ("==", Operation::Compare(Comparison::Equal)),
        ("!=", Operation::Compare(Comparison::Unequal)),
    ],
    &[("+", Operation::Add), ("-", Operation::Subtract)],
    &[("*", Operation::Multiply), ("/", Operation::Divide), ("%", Operation::Remainder)],
];
const FUNCTIONS: [(&str, Operation); 10] = [
    ("sum", Operation::Add),
    ("min", Operation::Min),
    ("max", Operation::Max),
    ("where", Operation::Where),
    ("abs", Operation::Abs),
    ("sqrt", Operation::Sqrt),
    ("exp", Operation::Exp),
    ("log", Operation::Log),
    ("tanh", Operation::Tanh),
    ("relu", Operation::Relu),
];
const COMPOUND_ASSIGNMENTS: [(&str, Operation); 4] =
    [("+=", Operation::Add), ("-=", Operation::Subtract), ("*=", Operation::Multiply), ("/=", Operation::Divide)];
const ROLES: [(&str, Role); 5] = [
    ("sparse", Role::Sparse),
    ("dense", Role::Dense),
    ("inout", Role::InOut),
    ("temp", Role::Temp),
    ("output", Role::Output),
];

impl Program {
    /// A `size` line gives a number. If it ends with the comment `# ranged`, `prepare` takes that size.
    pub fn parse(text: &str) -> Self {
        let lines = Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty()));
        let mut program = Self { text: lines.join("\n"), ..Self::default() };
        for line in lines {
            let mut parser = Parser { rest: line, tensors: &program.tensors };
            if let Some(role) = parser.take_any(&ROLES) {
                let tensor = parser.declaration(role);
                program.tensors.push(tensor);
            } else if parser.take("size") {
                let name = parser.next().parse().unwrap();
                parser.expect("=");
                program.sizes.insert(name, parser.next().parse().unwrap());
                program.ranged.extend(line.ends_with("# ranged").then_some(name));
            } else {
                program.statements.push(parser.statement());
            }
        }
        program.ranged.sort_unstable();
        program
    }
}

struct Parser<'a> {
    /// The part of the line that has not been read.
    rest: &'a str,
    tensors: &'a [Tensor],
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &'a str {
        let word_length = self.rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'.').count();
        let length = match self.rest.as_bytes() {
            [] => 0,
            _ if word_length > 0 => word_length,
            [b'*', b'*', ..] | [_, b'=', ..] => 2,
            _ => 1,
        };
        &self.rest[..length]
    }

    fn next(&mut self) -> &'a str {
        let token = self.peek();
        self.rest = self.rest[token.len()..].trim_start();
        token
    }

    fn take(&mut self, token: &str) -> bool {
        self.take_any(&[(token, ())]).is_some()
    }

    fn take_any<T: Copy>(&mut self, meanings: &[(&str, T)]) -> Option<T> {
        let (_, meaning) = meanings.iter().find(|(token, _)| *token == self.peek())?;
        self.next();
        Some(*meaning)
    }

    fn expect(&mut self, token: &str) {
        assert!(self.take(token), "expected `{token}` before `{}`", self.rest);
    }

    /// Reads expressions between brackets, or nothing if no bracket opens here.
    fn list(&mut self, open: &str, close: &str) -> Vec<Expr> {
        let mut items = Vec::new();
        if self.take(open) {
            while items.is_empty() || self.take(",") {
                items.push(self.binary(0));
            }
            self.expect(close);
        }
        items
    }

    fn declaration(&mut self, role: Role) -> Tensor {
        let name = self.next().to_owned();
        let shape = self.list("[", "]");
        Tensor { name, role, shape, has_pattern: role == Role::Sparse || self.take("like") }
    }

    fn statement(&mut self) -> Statement {
        let old_value = self.atom();
        let (Expr::Read { tensor: target, .. } | Expr::PatternRead { tensor: target, .. }) = old_value else {
            panic!("{old_value:?} cannot be assigned");
        };
        let indices = old_value.free_indices();
        let compound = self.take_any(&COMPOUND_ASSIGNMENTS);
        if compound.is_none() {
            self.expect("=");
        }
        let mut value = reducers::with_explicit_sums(self.binary(0), &indices, self.tensors);
        assert_eq!(self.rest, "");
        if let Some(operation) = compound {
            value = Expr::Apply(operation, vec![old_value, Expr::Apply(Operation::Bracket, vec![value])]);
        }
        Statement { target, indices, value }
    }

    fn binary(&mut self, level: usize) -> Expr {
        let Some(operators) = PRECEDENCE.get(level) else { return self.unary() };
        let mut left = self.binary(level + 1);
        while let Some(operation) = self.take_any(operators) {
            left = Expr::Apply(operation, vec![left, self.binary(level + 1)]);
        }
        left
    }

    fn unary(&mut self) -> Expr {
        if self.take("-") {
            return Expr::Apply(Operation::Negate, vec![self.unary()]);
        }
        let base = self.atom();
        if self.take("**") { Expr::Apply(Operation::Power, vec![base, self.unary()]) } else { base }
    }

    fn atom(&mut self) -> Expr {
        if self.peek() == "(" {
            return Expr::Apply(Operation::Bracket, self.list("(", ")"));
        }
        if let Some(operation) = self.take_any(&FUNCTIONS) {
            let indices = String::from_iter(self.list("[", "]").iter().map(Expr::free_indices));
            let mut arguments = self.list("(", ")");
            if indices.is_empty() {
                return Expr::Apply(operation, arguments);
            }
            return reducers::reduce(operation, indices, arguments.remove(0), self.tensors);
        }
        let word = self.next();
        match self.tensors.iter().position(|tensor| tensor.name == word) {
            Some(tensor) => self.read(tensor),
            None => word.parse().map_or_else(|_| Expr::Name(word.parse().expect(word)), Expr::Number),
        }
    }

    fn read(&mut self, tensor: usize) -> Expr {
        let subscripts = self.list("[", "]");
        match subscripts[..] {
            _ if !self.tensors[tensor].has_pattern => Expr::Read { tensor, subscripts },
            [Expr::Name(row), Expr::Name(col)] if row == col => Expr::Diagonal(row),
            _ => Expr::PatternRead { tensor, indices: subscripts.iter().map(Expr::free_indices).collect() },
        }
    }
}
