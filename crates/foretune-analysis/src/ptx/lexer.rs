//! Splits PTX into tokens.

/// A cursor over PTX text. A token is a word, a string, or one other character. The end of the text is the empty token.
#[derive(Clone, Copy)]
pub(super) struct Lexer<'a> {
    /// The next token.
    token: &'a str,
    /// The text after that token.
    rest: &'a str,
}

/// A word holds its dots, so that `ld.global.f32` and `%tid.x` are each one token.
fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%' | b'.')
}

pub(super) fn is_word(token: &str) -> bool {
    token.bytes().next().is_some_and(is_word_byte)
}

/// The text from the next token on.
fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_ascii_start();
        let end = match text.as_bytes() {
            [b'/', b'/', ..] => "\n",
            [b'/', b'*', ..] => "*/",
            _ => return text,
        };
        text = text[2..].split_once(end).map_or("", |(_, rest)| rest);
    }
}

fn token_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut length = 0;
    loop {
        match &bytes[length..] {
            [byte, ..] if is_word_byte(*byte) => length += 1,
            // A modifier may have parts, as in `shared::cta`.
            [b':', b':', ..] if length > 0 => length += 2,
            _ if length > 0 => return length,
            [b'"', ..] => return text[1..].find('"').map_or(text.len(), |end| end + 2),
            _ => return text.chars().next().map_or(0, char::len_utf8),
        }
    }
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        let text = skip_blanks(text);
        let (token, rest) = text.split_at(token_length(text));
        Self { token, rest }
    }

    pub fn peek(&self) -> &'a str {
        self.token
    }

    pub fn next(&mut self) -> &'a str {
        std::mem::replace(self, Self::new(self.rest)).token
    }

    /// Passes over the next token if it is this one.
    pub fn accept(&mut self, token: &str) -> bool {
        self.token == token && !self.next().is_empty()
    }

    /// Passes over the next token and the rest of its line.
    pub fn skip_line(&mut self) {
        *self = Self::new(self.rest.split_once('\n').map_or("", |(_, rest)| rest));
    }

    /// Passes over the opening brace that comes next and over its partner, and returns the text between them.
    pub fn take_braced(&mut self) -> Option<&'a str> {
        let inside = self.rest;
        let mut depth = 1usize;
        let mut rest = inside;
        while depth > 0 {
            rest = &rest[rest.bytes().position(|byte| matches!(byte, b'{' | b'}' | b'/' | b'"'))?..];
            let lexer = Self::new(rest);
            depth = depth + usize::from(lexer.token == "{") - usize::from(lexer.token == "}");
            rest = lexer.rest;
        }
        *self = Self::new(rest);
        Some(&inside[..inside.len() - rest.len() - 1])
    }
}
