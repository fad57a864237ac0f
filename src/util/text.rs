//! Shortens text for messages.

/// Shortens `text` to about `limit` bytes. Tools put the cause first or last, so both ends stay.
pub fn truncate_middle(text: &str, limit: usize) -> String {
    // The marker for the omitted bytes takes room too.
    if text.len() <= limit + 30 {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(limit * 2 / 3);
    let tail = text.ceil_char_boundary(text.len() - limit / 3);
    format!("{} [{} bytes left out] {}", &text[..head], tail - head, &text[tail..])
}

/// Joins the first `max` of `items`, and says how many more there are.
pub fn list_first(items: &[String], max: usize, separator: &str) -> String {
    match items.split_at(items.len().min(max)) {
        (all, []) => all.join(separator),
        (first, rest) => format!("{} and {} more", first.join(separator), rest.len()),
    }
}

/// `1 cluster`, `2 clusters`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncating_keeps_both_ends_and_whole_characters() {
        let short = truncate_middle(&format!("first {} last", "é".repeat(5000)), 100);
        assert!(short.starts_with("first é") && short.ends_with("é last"), "{short}");
        assert!(short.len() < 130);
        assert_eq!(truncate_middle("fits", 100), "fits");
    }
}
