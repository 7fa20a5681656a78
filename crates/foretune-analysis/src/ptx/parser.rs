//! A recursive-descent parser for PTX. It passes over directives that have no effect on what a kernel executes.

use smallvec::SmallVec;

use super::lexer::{Lexer, is_word};
use super::{Function, Instruction, Module, Operand, StateSpace, Statement, Variable};

/// Operands nest no deeper than a vector inside a texture's address.
const MAX_OPERAND_DEPTH: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected {expected}, and found `{found}`")]
pub struct SyntaxError {
    expected: &'static str,
    found: String,
}

impl<'a> Module<'a> {
    pub fn parse(text: &'a str) -> Result<Self, SyntaxError> {
        let mut parser = Parser(Lexer::new(text));
        let mut module = Self::default();
        loop {
            match parser.0.peek() {
                "" => return Ok(module),
                ".version" | ".target" | ".address_size" | ".file" => parser.0.skip_line(),
                ".visible" | ".extern" | ".weak" | ".common" => _ = parser.0.next(),
                ".entry" | ".func" => module.functions.push(parser.function()?),
                ".section" => parser.skip_section()?,
                directive if state_space(directive).is_some() => module.variables.extend(parser.declaration()?),
                directive if directive.starts_with('.') => parser.skip_statement()?,
                _ => return Err(parser.unexpected("a directive")),
            }
        }
    }
}

impl<'a> Function<'a> {
    pub fn statements(&self) -> Result<Vec<Statement<'a>>, SyntaxError> {
        let mut parser = Parser(Lexer::new(self.body.unwrap_or_default()));
        let mut statements = Vec::new();
        loop {
            match parser.0.peek() {
                "" => return Ok(statements),
                ".loc" => parser.0.skip_line(),
                "{" | "}" => {
                    statements.push(if parser.0.next() == "{" { Statement::OpenScope } else { Statement::CloseScope });
                }
                ".branchtargets" => statements.push(parser.branch_targets()?),
                directive if state_space(directive).is_some() => {
                    statements.extend(parser.declaration()?.into_iter().map(Statement::Variable));
                }
                directive if directive.starts_with('.') => parser.skip_statement()?,
                _ => statements.push(parser.instruction_or_label()?),
            }
        }
    }
}

fn state_space(directive: &str) -> Option<StateSpace> {
    directive.strip_prefix('.')?.parse().ok()
}

/// The size of a type such as `.u32` or `.f16x2`.
fn type_bytes(directive: &str) -> Option<u64> {
    let digits = [".bf", ".b", ".u", ".s", ".f"].iter().find_map(|prefix| directive.strip_prefix(prefix))?;
    let bits: u8 = if digits == "16x2" { 32 } else { digits.parse().ok()? };
    Some(u64::from(bits / 8)).filter(|bytes| bytes.is_power_of_two())
}

/// Reads a literal. `0f` and `0d` begin the bits of a single and a double, in hexadecimal.
fn number(word: &str) -> Option<Operand<'static>> {
    let integer = |digits: &str, radix| u64::from_str_radix(digits.trim_end_matches('U'), radix).ok();
    Some(match word.split_at_checked(2) {
        Some(("0f" | "0F", bits)) => Operand::Float(f32::from_bits(u32::from_str_radix(bits, 16).ok()?).into()),
        Some(("0d" | "0D", bits)) => Operand::Float(f64::from_bits(integer(bits, 16)?)),
        Some(("0x" | "0X", digits)) => Operand::Integer(integer(digits, 16)? as i64),
        Some(("0b" | "0B", digits)) => Operand::Integer(integer(digits, 2)? as i64),
        _ if word.contains('.') => Operand::Float(word.parse().ok()?),
        _ => Operand::Integer(integer(word, if word.starts_with('0') { 8 } else { 10 })? as i64),
    })
}

struct Parser<'a>(Lexer<'a>);

impl<'a> Parser<'a> {
    fn unexpected(&self, expected: &'static str) -> SyntaxError {
        SyntaxError { expected, found: self.0.peek().chars().take(40).collect() }
    }

    fn expect(&mut self, token: &'static str) -> Result<(), SyntaxError> {
        if self.0.accept(token) { Ok(()) } else { Err(self.unexpected(token)) }
    }

    fn word(&mut self) -> Result<&'a str, SyntaxError> {
        if is_word(self.0.peek()) { Ok(self.0.next()) } else { Err(self.unexpected("a name")) }
    }

    fn literal(&mut self) -> Result<Operand<'a>, SyntaxError> {
        let is_negative = self.0.accept("-");
        let literal = number(self.0.peek()).ok_or_else(|| self.unexpected("a number"))?;
        self.0.next();
        Ok(match literal {
            Operand::Integer(value) if is_negative => Operand::Integer(value.wrapping_neg()),
            Operand::Float(value) if is_negative => Operand::Float(-value),
            literal => literal,
        })
    }

    fn integer(&mut self) -> Result<i64, SyntaxError> {
        if let Operand::Integer(value) = self.literal()? { Ok(value) } else { Err(self.unexpected("an integer")) }
    }

    /// Parses one or more items with commas between them.
    fn separated<T, Items: Default + Extend<T>>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, SyntaxError>,
    ) -> Result<Items, SyntaxError> {
        let mut items = Items::default();
        loop {
            items.extend([item(self)?]);
            if !self.0.accept(",") {
                return Ok(items);
            }
        }
    }

    fn skip_to(&mut self, token: &'static str) -> Result<(), SyntaxError> {
        while self.0.peek() != token {
            if self.0.next().is_empty() {
                return Err(self.unexpected(token));
            }
        }
        Ok(())
    }

    fn skip_statement(&mut self) -> Result<(), SyntaxError> {
        self.skip_to(";")?;
        self.expect(";")
    }

    fn skip_section(&mut self) -> Result<(), SyntaxError> {
        self.skip_to("{")?;
        self.braced().map(drop)
    }

    fn braced(&mut self) -> Result<&'a str, SyntaxError> {
        self.0.take_braced().ok_or_else(|| self.unexpected("a brace that is closed"))
    }

    fn function(&mut self) -> Result<Function<'a>, SyntaxError> {
        self.0.next();
        self.skip_attribute()?;
        let results = self.parameters()?;
        let name = self.word()?;
        let mut function = Function { name, results, parameters: self.parameters()?, max_threads: None, body: None };
        loop {
            match self.0.peek() {
                "{" => return Ok(Function { body: Some(self.braced()?), ..function }),
                "" | ";" => return self.expect(";").map(|()| function),
                ".pragma" => self.skip_statement()?,
                ".maxntid" | ".reqntid" => {
                    self.0.next();
                    let extents: Vec<i64> = self.separated(Self::integer)?;
                    function.max_threads = extents.into_iter().map(i64::unsigned_abs).reduce(u64::saturating_mul);
                }
                _ => _ = self.0.next(),
            }
        }
    }

    fn skip_attribute(&mut self) -> Result<(), SyntaxError> {
        if self.0.accept(".attribute") { self.skip_to(")").and_then(|()| self.expect(")")) } else { Ok(()) }
    }

    /// Parses a list of parameters in parentheses, if one comes next.
    fn parameters(&mut self) -> Result<Vec<Variable<'a>>, SyntaxError> {
        if !self.0.accept("(") || self.0.accept(")") {
            return Ok(Vec::new());
        }
        let parameters = self.separated(|parser| {
            let element = parser.element()?;
            parser.variable(&element)
        })?;
        self.expect(")").map(|()| parameters)
    }

    fn declaration(&mut self) -> Result<Vec<Variable<'a>>, SyntaxError> {
        let element = self.element()?;
        let variables = self.separated(|parser| parser.variable(&element))?;
        self.expect(";").map(|()| variables)
    }

    /// Parses the directives before a variable's name, and returns a nameless variable of one element.
    fn element(&mut self) -> Result<Variable<'a>, SyntaxError> {
        let space = state_space(self.0.next()).unwrap_or(StateSpace::Param);
        let mut element = Variable { name: "", space, alignment: 1, bytes: 1, initial: Vec::new() };
        let mut vector_length = 1;
        while self.0.peek().starts_with('.') {
            self.skip_attribute()?;
            match self.0.next() {
                ".v2" => vector_length = 2,
                ".v4" => vector_length = 4,
                directive if directive.ends_with(".align") => element.alignment = self.integer()?.unsigned_abs(),
                directive => element.bytes = type_bytes(directive).map_or(element.bytes, |bytes| bytes * vector_length),
            }
        }
        Ok(Variable { alignment: element.alignment.max(element.bytes), ..element })
    }

    fn variable(&mut self, element: &Variable<'a>) -> Result<Variable<'a>, SyntaxError> {
        let mut variable = Variable { name: self.word()?, ..element.clone() };
        while self.0.accept("[") {
            let length = if self.0.peek() == "]" { 0 } else { self.integer()? };
            variable.bytes = variable.bytes.saturating_mul(length.unsigned_abs());
            self.expect("]")?;
        }
        if self.0.accept("=") {
            variable.initial = self.initialiser(element.bytes as usize)?;
            variable.bytes = variable.bytes.max(variable.initial.len() as u64);
        }
        Ok(variable)
    }

    /// Parses an initialiser, up to the end of its statement. The address of another variable reads as zero.
    fn initialiser(&mut self, element_bytes: usize) -> Result<Vec<u8>, SyntaxError> {
        let mut bytes = Vec::new();
        loop {
            while self.0.accept("{") {}
            let bits = match self.literal() {
                Ok(Operand::Float(value)) if element_bytes == 4 => (value as f32).to_bits().into(),
                Ok(Operand::Float(value)) => value.to_bits(),
                Ok(Operand::Integer(value)) => value as u64,
                _ => 0,
            };
            bytes.extend(bits.to_le_bytes().into_iter().take(element_bytes));
            while !self.0.accept(",") {
                if self.0.peek() == ";" {
                    return Ok(bytes);
                }
                if self.0.next().is_empty() {
                    return Err(self.unexpected(";"));
                }
            }
        }
    }

    fn branch_targets(&mut self) -> Result<Statement<'a>, SyntaxError> {
        self.0.next();
        let labels = self.separated(Self::word)?;
        self.expect(";").map(|()| Statement::BranchTargets(labels))
    }

    fn instruction_or_label(&mut self) -> Result<Statement<'a>, SyntaxError> {
        let mut guard = None;
        if self.0.accept("@") {
            let runs_if = !self.0.accept("!");
            guard = Some((self.word()?, runs_if));
        }
        let opcode = self.word()?;
        if self.0.accept(":") {
            return Ok(Statement::Label(opcode));
        }
        let operands = if self.0.peek() == ";" { SmallVec::new() } else { self.separated(|parser| parser.operand(0))? };
        self.expect(";").map(|()| Statement::Instruction(Instruction { guard, opcode, operands }))
    }

    fn operand(&mut self, depth: usize) -> Result<Operand<'a>, SyntaxError> {
        let first = match self.0.peek() {
            _ if depth > MAX_OPERAND_DEPTH => return Err(self.unexpected("a register")),
            "[" => Operand::Address(self.enclosed("]", depth)?),
            "{" => Operand::List(self.enclosed("}", depth)?),
            "(" => Operand::List(self.enclosed(")", depth)?),
            "!" => {
                self.0.next();
                Operand::Not(self.word()?)
            }
            token if token == "-" || token.starts_with(|first: char| first.is_ascii_digit()) => self.literal()?,
            _ => {
                let name = self.word()?;
                let has_offset = self.0.accept("+") || self.0.peek() == "-";
                Operand::Name(name, if has_offset { self.integer()? } else { 0 })
            }
        };
        Ok(if self.0.accept("|") { Operand::List(vec![first, Operand::Name(self.word()?, 0)]) } else { first })
    }

    fn enclosed(&mut self, closing: &'static str, depth: usize) -> Result<Vec<Operand<'a>>, SyntaxError> {
        self.0.next();
        let operands =
            if self.0.peek() == closing { Vec::new() } else { self.separated(|parser| parser.operand(depth + 1))? };
        self.expect(closing).map(|()| operands)
    }
}
