//! Outside text, made fit for one line of a log, a table or a page.

use crate::model::plain_text;

/// Outside text as one line, cut after `most` bytes, that can neither steer a terminal nor turn its neighbours around.
pub fn one_line(text: &str, most: usize) -> String {
    let is_layout = |c| matches!(c, '\n' | '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let line = plain_text(text).replace(is_layout, " ");
    if line.len() <= most { line } else { format!("{}…", &line[..line.floor_char_boundary(most)]) }
}
