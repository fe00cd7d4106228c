//! The whole screen and single key presses, until it is dropped.

use std::io::{self, Read, Write};

use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

use super::screen::{Line, Style};

/// The other screen, with no cursor and no wrapping; and back.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";

#[derive(Debug, PartialEq)]
pub enum Press {
    Up,
    Down,
    Enter,
    Back,
    Letter(u8),
}

pub struct Terminal {
    before: Termios,
    drawn: String,
}

impl Terminal {
    pub fn take() -> io::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut modes = before.clone();
        modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        modes.special_codes[SpecialCodeIndex::VMIN] = 0;
        modes.special_codes[SpecialCodeIndex::VTIME] = 2;
        // Stopped by Ctrl-Z, it would leave the shell on this screen.
        modes.special_codes[SpecialCodeIndex::VSUSP] = 0;
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
        let terminal = Self { before, drawn: String::new() };
        io::stdout().write_all(ENTER.as_bytes()).map(|()| terminal)
    }

    /// Scrolls so that the `chosen` line shows.
    pub fn draw(&mut self, lines: &[Line], chosen: Option<usize>, footer: &Line) -> io::Result<()> {
        let size = termios::tcgetwinsize(io::stdout())?;
        let or = |given: u16, usual| if given == 0 { usual } else { usize::from(given) };
        let (rows, columns) = (or(size.ws_row, 24), or(size.ws_col, 80));
        let first = (chosen.unwrap_or(0) + 2).saturating_sub(rows);
        let mut screen = String::new();
        for row in 0..rows {
            let line = if row + 1 == rows { Some(footer) } else { lines.get(first + row) };
            let code = match line.map_or(Style::Plain, |line| line.style) {
                _ if chosen == Some(first + row) => "7",
                Style::Plain => "0",
                Style::Strong => "1",
                Style::Dim => "2",
                Style::Warning => "1;33",
                Style::Bad => "1;31",
            };
            let text = String::from_iter(line.iter().flat_map(|it| it.text.chars()).take(columns));
            screen += &format!("\x1b[{};1H\x1b[2K\x1b[{code}m{text}\x1b[0m", row + 1);
        }
        if screen != self.drawn {
            io::stdout().write_all(screen.as_bytes())?;
            self.drawn = screen;
        }
        io::stdout().flush()
    }

    /// Waits a fifth of a second for some.
    pub fn presses(&self) -> io::Result<Vec<Press>> {
        let mut bytes = [0; 64];
        match io::stdin().read(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(Vec::new()),
            count => Ok(parse(&bytes[..count?])),
        }
    }
}

fn parse(mut bytes: &[u8]) -> Vec<Press> {
    let mut presses = Vec::new();
    loop {
        let (press, rest) = match bytes {
            [] => return presses,
            [0x1b, b'[' | b'O', b'A', rest @ ..] | [b'k', rest @ ..] => (Press::Up, rest),
            [0x1b, b'[' | b'O', b'B', rest @ ..] | [b'j', rest @ ..] => (Press::Down, rest),
            [0x1b, b'[' | b'O', b'C', rest @ ..] | [b'\r' | b'\n', rest @ ..] => {
                (Press::Enter, rest)
            }
            [0x1b, b'[' | b'O', b'D', rest @ ..] | [0x1b | 0x7f, rest @ ..] => (Press::Back, rest),
            [letter, rest @ ..] => (Press::Letter(letter.to_ascii_lowercase()), rest),
        };
        presses.push(press);
        bytes = rest;
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = io::stdout().write_all(LEAVE.as_bytes()).and_then(|()| io::stdout().flush());
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.before);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arrow_is_not_taken_for_escape() {
        let expected = [Press::Down, Press::Up, Press::Enter, Press::Letter(b'm'), Press::Back];
        assert_eq!(parse(b"\x1b[B\x1bOA\nM\x1b"), expected);
    }
}
