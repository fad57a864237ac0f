//! Puts values into a URL so that each stays in its own part: the host, one segment of the path, or the query.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use super::{invalid, quoted};
use crate::{error::Result, expr::Part};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Debug)]
pub struct Address {
    pub url: Url,
    /// Whether an expression has given the host or the port, or a part of them.
    pub has_computed_host: bool,
}

/// A value at the very start is a whole base URL. Any other value is escaped, or refused.
pub(super) fn write(parts: &[Part]) -> Result<Address> {
    let (mut text, mut has_computed_host) = (String::new(), false);
    for part in parts {
        let value = match part {
            Part::Text(written) => {
                text += written;
                continue;
            }
            Part::Value(value) => value,
        };
        let refuse = |rule: &str| Err(invalid(format!("the value {} is refused: {rule}", quoted(value))));
        let is_in_host = !text.split_once("://").is_some_and(|(_, rest)| rest.contains(['/', '?']));
        let is_host_character = |character: char| character.is_ascii_alphanumeric() || "-.:".contains(character);
        has_computed_host |= is_in_host;
        if text.is_empty() {
            // The value is not quoted here, since it may hold a password.
            if value.contains('?') || parse(value).is_err() {
                return Err(invalid(
                    "an expression at the start must give an http:// or https:// URL without a login or a query",
                ));
            }
            text += value.trim_end_matches('/');
        } else if is_in_host {
            if value.is_empty() || !value.chars().all(is_host_character) {
                return refuse("in a host, it must consist of letters, digits, `-`, `.` and `:`");
            }
            text += value;
        } else if !text.contains('?') && (value.contains(['/', '\\']) || value.chars().all(|it| it == '.')) {
            // Servers and the API server's proxy decode an escaped slash or dot before they resolve the path.
            return refuse("in a path, it must be one segment");
        } else {
            text.extend(utf8_percent_encode(value, ESCAPED));
        }
    }
    Ok(Address { url: parse(&text)?, has_computed_host })
}

/// Refuses the spellings in which the parser would find the host elsewhere than [`write`] does.
fn parse(text: &str) -> Result<Url> {
    let rest = text.strip_prefix("https://").or_else(|| text.strip_prefix("http://"));
    let rest = rest.ok_or_else(|| invalid("it must start with https:// or http://"))?;
    let host = rest.split(['/', '?']).next().unwrap_or_default();
    if host.is_empty() {
        Err(invalid("it has no host"))
    } else if host.contains('@') {
        Err(invalid("it may not hold a login; use secretRef"))
    } else if text.contains(|it: char| it.is_control() || it == '\\' || it == '#') {
        Err(invalid("it may not hold a `#`, a backslash or a control character"))
    } else {
        Url::parse(text).map_err(|error| invalid(format!("it is malformed: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_in_its_part_of_the_url() {
        for (template, value, expected) in [
            ("https://@.a.test/x", "eu-1", Ok(("https://eu-1.a.test/x", true))),
            ("https://a.test:@/x", "8443", Ok(("https://a.test:8443/x", true))),
            ("https://a.test@", ".b.test", Ok(("https://a.test.b.test/", true))),
            ("@/health", "https://a.test/eu/", Ok(("https://a.test/eu/health", true))),
            ("https://a.test/@/x", "a?b#c %2e", Ok(("https://a.test/a%3Fb%23c%20%252e/x", false))),
            ("https://a.test?q=@&r=1", "../a&b=c", Ok(("https://a.test/?q=..%2Fa%26b%3Dc&r=1", false))),
            ("https://@.a.test/", "b.test/", Err("in a host")),
            ("https://@.a.test/", "b.test#", Err("in a host")),
            ("https://@.a.test/", "b.test:1", Err("malformed")),
            ("https://@/a.test", "", Err("in a host")),
            ("https:///@", "b.test", Err("no host")),
            ("https://\t/@", "b.test", Err("control character")),
            ("https:@", "b.test", Err("must start with")),
            ("https://a.test/x/@/y", "..", Err("one segment")),
            ("https://a.test/x/@/y", "a/../..", Err("one segment")),
            ("https://a.test/x/@/y", "", Err("one segment")),
            ("@/health", "https://a.test/?", Err("at the start")),
            ("@/health", "https://me:hunter2@a.test", Err("at the start")),
            ("@", "file:///x", Err("at the start")),
        ] {
            match (write(&super::super::tests::parts_of(template, value)), expected) {
                (Ok(found), Ok(expected)) => assert_eq!((found.url.as_str(), found.has_computed_host), expected),
                (Err(failure), Err(words)) => {
                    assert!(
                        failure.message.contains(words) && !failure.message.contains("hunter2"),
                        "{template}: {failure}"
                    )
                }
                (found, _) => panic!("{template}: {found:?}"),
            }
        }
    }
}
