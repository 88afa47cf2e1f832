//! Prints tables with aligned columns.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::{STRONG, paint};
use crate::base::text::printable;

const MAX_CELL_LENGTH: usize = 72;
const COLUMN_GAP: usize = 2;

/// Makes outside text safe for a cell, and short enough for one.
pub fn cell(text: &str) -> String {
    let text = printable(text);
    if text.chars().count() <= MAX_CELL_LENGTH {
        return text;
    }
    let start: String = text.chars().take(MAX_CELL_LENGTH - "...".len()).collect();
    format!("{start}...")
}

pub fn optional_cell(text: Option<&str>) -> String {
    cell(text.unwrap_or_default())
}

/// Prints rows under their headings. A column that is empty in every row is left out.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let rows: Vec<[String; N]> = rows.into_iter().collect();
    let mut columns = Vec::new();
    for (index, heading) in headings.iter().enumerate() {
        let widest_cell = rows.iter().map(|row| visible_width(&row[index])).max().unwrap_or(0);
        if widest_cell > 0 {
            columns.push(Column { index, width: widest_cell.max(heading.len()) });
        }
    }

    let mut text = format_row(&headings.map(|heading| paint(heading, STRONG)), &columns);
    for row in &rows {
        text.push_str(&format_row(row, &columns));
    }
    anstream::stdout().write_all(text.as_bytes())
}

struct Column {
    index: usize,
    width: usize,
}

fn format_row(cells: &[String], columns: &[Column]) -> String {
    let mut line = String::new();
    for column in columns {
        let cell = &cells[column.index];
        line.push_str(cell);
        line.push_str(&" ".repeat(column.width + COLUMN_GAP - visible_width(cell)));
    }
    format!("{}\n", line.trim_end())
}

/// Returns how many columns of a terminal the text takes. Colour codes take none.
fn visible_width(text: &str) -> usize {
    anstream::adapter::strip_str(text).map(UnicodeWidthStr::width).sum()
}
