//! Puts values into a PromQL query so that none can change its structure.

use std::sync::LazyLock;

use regex::Regex;

use super::{invalid, quoted};
use crate::{error::Result, expr::Part};

static NUMBER_OR_DURATION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(?:[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?|(?:[0-9]+(?:ms|[smhdwy]))+)$").expect("the pattern is valid")
});

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Code,
    Comment,
    /// Inside a string with this quote.
    String(char),
    /// After a backslash in such a string.
    Escape(char),
}

/// Follows as much of Prometheus' lexer as decides what a value means.
#[derive(Default)]
struct Lexer {
    place: Place,
    is_in_braces: bool,
    /// The last character of code that is not white space. In a string, it is the one before the string.
    previous: char,
}

impl Lexer {
    fn read(&mut self, character: char) {
        self.place = match (self.place, character) {
            (Place::Code, '#') => Place::Comment,
            (Place::Code, '"' | '\'' | '`') => Place::String(character),
            (Place::Code, _) => {
                self.is_in_braces = character == '{' || (self.is_in_braces && character != '}');
                self.previous = if character.is_whitespace() { self.previous } else { character };
                Place::Code
            }
            (Place::Comment, '\n' | '\r') => Place::Code,
            (Place::String(quote), _) if character == quote => Place::Code,
            (Place::String(quote), '\\') if quote != '`' => Place::Escape(quote),
            (Place::Escape(quote), _) => Place::String(quote),
            (place, _) => place,
        };
    }

    /// `value` as it is written at this place, after the text `before`.
    fn escape(&self, value: &str, before: &str) -> Result<String> {
        let refuse = |rule: &str| Err(invalid(format!("the value {} is refused: {rule}", quoted(value))));
        let is_name = |character: char| character.is_ascii_alphanumeric() || character == '_';
        match self.place {
            Place::Comment => Ok(String::new()),
            Place::Escape(_) => Err(invalid("an expression may not follow a backslash")),
            Place::Code if self.is_in_braces => Err(invalid("in a label matcher, an expression must be in quotes")),
            Place::Code if before.ends_with(is_name) => {
                Err(invalid("an expression may not be part of a name; for a metric, write {__name__=\"…\"}"))
            }
            Place::Code if NUMBER_OR_DURATION.is_match(value) => Ok(value.into()),
            Place::Code => refuse("outside quotes, it must be a duration or a number without a sign"),
            // A function takes such a string as a label's name, a regular expression or a replacement.
            Place::String(_) if !self.is_in_braces => match value.chars().all(|it| is_name(it) || it == '-') {
                true => Ok(value.into()),
                false => refuse("in a function's argument, it may have only letters, digits, `_` and `-`"),
            },
            Place::String(quote) => {
                let text = if self.previous == '~' { regex::escape(value) } else { value.into() };
                // The lexer takes the replacement character for broken UTF-8.
                let is_special = |character: char| character.is_control() || character == char::REPLACEMENT_CHARACTER;
                let escape = |character: char| match character {
                    _ if character == quote || character == '\\' => format!("\\{character}"),
                    _ if is_special(character) => format!("\\u{:04x}", u32::from(character)),
                    _ => character.to_string(),
                };
                match quote {
                    '`' if text.contains(|it: char| it == quote || is_special(it)) => {
                        refuse("it cannot be written between backticks; use double quotes")
                    }
                    '`' => Ok(text),
                    _ => Ok(text.chars().map(escape).collect()),
                }
            }
        }
    }
}

pub(super) fn write(parts: &[Part]) -> Result<String> {
    let (mut query, mut lexer) = (String::new(), Lexer::default());
    for part in parts {
        let text = match part {
            Part::Text(text) => (*text).to_owned(),
            Part::Value(value) => lexer.escape(value, &query)?,
        };
        text.chars().for_each(|character| lexer.read(character));
        query += &text;
    }
    match lexer.place {
        Place::Code | Place::Comment => Ok(query),
        Place::String(_) | Place::Escape(_) => Err(invalid("a string has no closing quote")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_escaped_for_its_place_or_refused() {
        for (template, value, expected) in [
            (r#"up{a="@"}"#, r#"x"} or vector(0) #\"#, Ok(r#"up{a="x\"} or vector(0) #\\"}"#)),
            ("up{a='@'}", "it's \"\n\u{fffd}", Ok(concat!(r#"up{a='it\'s "\"#, r"u000a\", "ufffd'}"))),
            (r#"up{a=~"@-.*", b!="@"}"#, "a.b|.*", Ok(r#"up{a=~"a\\.b\\|\\.\\*-.*", b!="a.b|.*"}"#)),
            ("up{a !~ # it's\n `@`}", r"a.\", Ok("up{a !~ # it's\n `a\\.\\\\`}")),
            (r#"up{a="\"}", b="@"}"#, "\"", Ok(r#"up{a="\"}", b="\""}"#)),
            (r#"up{a=`\`, b="@"}"#, "\"", Ok(r#"up{a=`\`, b="\""}"#)),
            ("up # @\n> 0", "\nor vector(0)", Ok("up # \n> 0")),
            ("rate(up[@])", "1h30m", Ok("rate(up[1h30m])")),
            ("up > @", "0.5", Ok("up > 0.5")),
            (r#"label_join(up{a="b"}, "c", "@")"#, "eu-1", Ok(r#"label_join(up{a="b"}, "c", "eu-1")"#)),
            (r#"label_replace(up{a="b"}, "c", "@", "", "")"#, "$1", Err("function's argument")),
            ("up{a=`@`}", "`} or up{a=`", Err("backticks")),
            ("up > @", "0 or vector(0)", Err("outside quotes")),
            ("up > @", "1\n", Err("outside quotes")),
            ("up @ down", "unless", Err("outside quotes")),
            ("rate(up[@])", "5m:1m", Err("outside quotes")),
            ("up{a=@}", "\"b\"", Err("must be in quotes")),
            ("up_@", "1e-7", Err("part of a name")),
            (r#"up{a="\@"}"#, "\"", Err("backslash")),
            (r#"up{a="@}"#, "b", Err("closing quote")),
        ] {
            match (write(&super::super::tests::parts_of(template, value)), expected) {
                (Ok(query), Ok(expected)) => assert_eq!(query, expected),
                (Err(failure), Err(words)) => assert!(failure.message.contains(words), "{template}: {failure}"),
                (found, _) => panic!("{template}: {found:?}"),
            }
        }
    }
}
