//! Terminal output. Text is sanitized as it becomes part of a [`Line`], so that it cannot inject escape sequences.

use std::env;
use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};

use anstream::{AutoStream, ColorChoice, stream::RawStream};
use anstyle::{AnsiColor, Style};
use anyhow::{Result, ensure};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::manifest;

/// The live lines must fit the screen, or the cursor cannot return to the first of them.
const MAX_LIVE_LINES: usize = 16;

/// The colour or weight of a piece of text. The words must say the same without colour.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Tone {
    Plain,
    Bold,
    Dim,
    Good,
    Busy,
    Warning,
    Bad,
}

/// One line of sanitized text.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Line(Vec<(Tone, String)>);

impl Line {
    pub(super) fn new(tone: Tone, text: impl Display) -> Self {
        Self::default().with(tone, text)
    }

    pub(super) fn plain(text: impl Display) -> Self {
        Self::new(Tone::Plain, text)
    }

    pub(super) fn with(mut self, tone: Tone, text: impl Display) -> Self {
        self.0.extend(Some((tone, sanitize(&text.to_string()))).filter(|(_, text)| !text.is_empty()));
        self
    }

    pub(super) fn then(mut self, rest: Self) -> Self {
        self.0.extend(rest.0);
        self
    }

    pub(super) fn after(self, lead: &str) -> Self {
        Self::plain(lead).then(self)
    }

    fn width(&self) -> usize {
        self.0.iter().map(|(_, text)| text.width()).sum()
    }

    fn paint(&self, colour: bool) -> String {
        let paint = |(tone, text): &(Tone, String)| {
            let style = match tone {
                _ if !colour => Style::new(),
                Tone::Plain => Style::new(),
                Tone::Bold => Style::new().bold(),
                Tone::Dim => Style::new().dimmed(),
                Tone::Bad => AnsiColor::Red.on_default(),
                Tone::Good => AnsiColor::Green.on_default(),
                Tone::Warning => AnsiColor::Yellow.on_default(),
                Tone::Busy => AnsiColor::Cyan.on_default(),
            };
            format!("{style}{text}{style:#}")
        };
        self.0.iter().map(paint).collect::<String>().trim_end().into()
    }
}

/// Whether `character` is a control character, breaks a line or reorders text.
pub(super) fn is_unsafe_character(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with unsafe characters escaped.
pub(super) fn sanitize(text: &str) -> String {
    let mut sanitized = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\t' => sanitized.push(' '),
            _ if is_unsafe_character(character) => sanitized.extend(character.escape_unicode()),
            _ => sanitized.push(character),
        }
    }
    sanitized
}

/// The lines of `text`: the first after `lead`, and the others after `indent`.
pub(super) fn paragraph(lead: Line, indent: &str, text: &str) -> Vec<Line> {
    let mut lines = text.lines();
    let first = lead.with(Tone::Plain, lines.next().unwrap_or_default());
    [first].into_iter().chain(lines.map(|line| Line::plain(line).after(indent))).collect()
}

/// Rows with their cells aligned. There is no heading row without `headings`, or without rows.
pub(super) fn table(headings: &[&str], mut rows: Vec<Vec<Line>>) -> Vec<Line> {
    if !headings.is_empty() && !rows.is_empty() {
        rows.insert(0, headings.iter().map(|heading| Line::new(Tone::Bold, heading)).collect());
    }
    let widest = |column| rows.iter().filter_map(|row: &Vec<Line>| row.get(column)).map(Line::width).max();
    let widths: Vec<usize> = (0..).map_while(widest).collect();
    let align = |line: Line, (cell, width): (Line, &usize)| {
        let gap = " ".repeat(width + 2 - cell.width());
        line.then(cell).with(Tone::Plain, gap)
    };
    rows.into_iter().map(|row| row.into_iter().zip(&widths).fold(Line::default(), align)).collect()
}

/// The first few of `names`, and how many others there are.
pub(super) fn some_of(names: impl IntoIterator<Item = impl Display>, max_shown: usize) -> String {
    let mut names = names.into_iter();
    let shown = names.by_ref().take(max_shown).map(|name| name.to_string()).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        others => format!("{shown} and {others} more"),
    }
}

/// `text`, quoted for a shell if necessary.
pub(super) fn shell_word(text: &str) -> String {
    let plain = text.chars().all(|character| character.is_ascii_alphanumeric() || "/.-_".contains(character));
    if plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Standard output or standard error.
pub(super) struct Terminal {
    stream: Box<dyn Write + Send>,
    colour: bool,
    /// Whether the stream is a terminal on which lines can be redrawn in place.
    pub is_live: bool,
    /// How many live lines are on the screen.
    drawn: usize,
}

impl Terminal {
    pub(super) fn stdout() -> Self {
        Self::over(io::stdout())
    }

    pub(super) fn stderr() -> Self {
        Self::over(io::stderr())
    }

    fn over(stream: impl RawStream + Send + 'static) -> Self {
        let is_live = stream.is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb");
        let colour = is_live && AutoStream::choice(&stream) != ColorChoice::Never;
        Self { stream: Box::new(stream), colour, is_live, drawn: 0 }
    }

    pub(super) fn print(&mut self, lines: &[Line]) -> io::Result<()> {
        self.draw(lines, &[])
    }

    pub(super) fn say(&mut self, text: impl Display) -> io::Result<()> {
        self.print(&[Line::plain(text)])
    }

    /// Prints `lasting` in place of the previous live lines, and below them `live`, which the next call replaces.
    pub(super) fn draw(&mut self, lasting: &[Line], live: &[Line]) -> io::Result<()> {
        let paint = |lines: &[Line]| lines.iter().map(|line| line.paint(self.colour) + "\n").collect::<String>();
        let mut text = if self.drawn > 0 { format!("\r\x1b[{}A\x1b[J", self.drawn) } else { String::new() };
        text += &paint(lasting);
        let live = &live[..live.len().min(MAX_LIVE_LINES)];
        if !live.is_empty() {
            // With wrapping off, each line takes one row however narrow the terminal is.
            _ = write!(text, "\x1b[?7l{}\x1b[?7h", paint(live));
        }
        self.drawn = live.len();
        send(&mut self.stream, &text)
    }
}

/// Ignores a closed pipe, which is no reason to leave a deploy half done or to end with another exit code.
fn send(stream: &mut impl Write, text: &str) -> io::Result<()> {
    match stream.write_all(text.as_bytes()).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// The flag that skips the confirmation prompt.
#[derive(Debug, clap::Args)]
pub(super) struct ConfirmArgs {
    /// Go on without asking
    #[arg(long, short = 'y')]
    yes: bool,
}

impl ConfirmArgs {
    /// Says what is about to happen, and fails unless the user agrees.
    pub(super) fn ask(&self, consequences: &[String]) -> Result<()> {
        let lines: Vec<_> = consequences.iter().map(|text| Line::new(Tone::Warning, text)).collect();
        Terminal::stderr().print(&lines)?;
        if self.yes || consequences.is_empty() {
            return Ok(());
        }
        let can_ask = io::stdin().is_terminal();
        ensure!(can_ask, "nothing was changed: there is no terminal to ask on, so confirm with --yes");
        eprint!("Continue? [y/N] ");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
        Ok(())
    }
}

/// Output for programs.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    Json,
    Yaml,
}

impl Format {
    pub(super) fn print(self, data: &impl Serialize) -> Result<()> {
        let data = serde_json::to_value(data)?;
        let text = match self {
            Self::Json => escape_json(&format!("{data:#}\n")),
            Self::Yaml => manifest::to_yaml(&data),
        };
        Ok(send(&mut io::stdout(), &text)?)
    }

    /// As kubectl does, prints a single item alone and any other number of items under `items`.
    pub(super) fn print_items(self, items: &[impl Serialize]) -> Result<()> {
        match items {
            [one] => self.print(one),
            _ => self.print(&serde_json::json!({"items": items})),
        }
    }
}

/// JSON itself escapes only the first 32 control characters.
fn escape_json(json: &str) -> String {
    let escape =
        |c: char| if c != '\n' && is_unsafe_character(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    json.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\x1b[2J\r\u{9b}1m\x07\x7f\u{202e}é\n";

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(Line::plain(HOSTILE).paint(true), r"a\u{1b}[2J\u{d}\u{9b}1m\u{7}\u{7f}\u{202e}é");
        let json = escape_json(&serde_json::json!(HOSTILE).to_string());
        assert!(!json.contains(is_unsafe_character));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), HOSTILE);
    }

    #[test]
    fn colour_does_not_count_towards_a_columns_width() {
        let rows = vec![vec![Line::new(Tone::Bad, "é"), Line::plain("x")], vec![Line::plain("long"), Line::default()]];
        let painted: Vec<_> = table(&[], rows).iter().map(|line| line.paint(true)).collect();
        assert_eq!(painted, ["\x1b[31mé\x1b[0m     x", "long"]);
    }

    #[test]
    fn a_wide_character_takes_two_columns() {
        let rows = ["東京", "rome"].map(|name| vec![Line::plain(name), Line::plain("x")]);
        let painted: Vec<_> = table(&[], rows.into()).iter().map(|line| line.paint(false)).collect();
        assert_eq!(painted, ["東京  x", "rome  x"]);
    }
}
