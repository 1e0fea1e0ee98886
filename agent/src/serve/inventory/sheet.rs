//! Finds the table in a CSV file, however a spreadsheet saved it.

use csv::{ReaderBuilder, StringRecord, Trim};
use itertools::Itertools;

use super::columns::{Column, Columns, label_key};
use crate::model::yaml;
use crate::serve::one_line;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many rows of title may stand above the header.
const MAX_TITLE_ROWS: usize = 50;
/// Appended as a last row, which a quote that is never closed swallows.
const END: &str = "\u{1}";

pub struct Sheet {
    pub rows: Vec<Row>,
    pub ignored: Vec<String>,
}

pub struct Row {
    pub line: usize,
    pub is_too_wide: bool,
    /// Keys and values.
    pub labels: Vec<(String, String)>,
    cells: Vec<(Column, String)>,
}

impl Row {
    pub fn cell(&self, column: Column) -> Option<&str> {
        self.cells.iter().find(|(of, _)| *of == column).map(|(_, text)| text.as_str())
    }
}

pub fn read(bytes: &[u8], file: &str, named: &Columns) -> Result<Sheet, String> {
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err(format!("{file}: this is a workbook; save the sheet as CSV"));
    }
    let text = yaml::decode(bytes).map_err(|cause| format!("{file}: {cause}"))? + "\n" + END;
    let find_header = |commented: bool| {
        let candidates = SEPARATORS.into_iter().filter_map(|separator| {
            let mut rows = records(&text, separator);
            let fits = |record: &StringRecord| {
                is_header(record, named) && record.get(0).is_some_and(is_comment) == commented
            };
            let (line, header) = rows.by_ref().take(MAX_TITLE_ROWS).find(|(_, record)| fits(record))?;
            Some((line, header, rows))
        });
        candidates.min_by_key(|(line, ..)| *line)
    };
    // A comment is the header only in a file that has no other, as in `#name,mac`.
    let needs = "it needs the column name, and one of mac, serial, address, role; inventory-columns gives other headings";
    let found = find_header(false).or_else(|| find_header(true));
    let (header_line, header, below) =
        found.ok_or_else(|| format!("{file}: no header was found; {needs}"))?;
    let columns: Vec<_> = header.iter().map(|heading| named.headed(heading)).collect();
    if let Some(heading) = named.missing(&columns) {
        let heading = one_line(heading, 40);
        return Err(format!(
            "{file}:{header_line}: no column is headed \"{heading}\"; correct inventory-columns"
        ));
    }
    if let Some(column) = columns.iter().flatten().duplicates().find(|column| **column != Column::State) {
        return Err(format!(
            "{file}:{header_line}: two columns give the {column}; choose one in inventory-columns"
        ));
    }
    if let Some(key) = header.iter().filter_map(label_key).duplicates().next() {
        return Err(format!(
            "{file}:{header_line}: two columns give the label {}; keep one",
            one_line(key, 60)
        ));
    }
    let mut below: Vec<_> = below.collect();
    let (line, last) = below.pop().unwrap_or((header_line, StringRecord::new()));
    if last.get(0) != Some(END) {
        return Err(format!("{file}:{line}: a quote is never closed"));
    }
    // Sheets that were pasted together repeat the header.
    below.retain(|(_, record)| *record != header && !record.get(0).is_some_and(is_comment));
    let row = |(line, record): (usize, StringRecord)| {
        let cell = |(column, text): (&Option<Column>, &str)| Some(((*column)?, value(text)?.to_owned()));
        let is_too_wide = record.iter().skip(columns.len()).any(|text| !text.is_empty());
        let label = |(heading, text): (&str, &str)| {
            // As a zone or a region, NA is a value.
            let text = value(text).or(text.eq_ignore_ascii_case("na").then_some(text))?;
            Some((label_key(heading)?.to_owned(), text.to_owned()))
        };
        let labels = header.iter().zip(&record).filter_map(label).collect();
        Row { line, is_too_wide, labels, cells: columns.iter().zip(&record).filter_map(cell).collect() }
    };
    let is_read = |heading: &str| named.headed(heading).is_some() || label_key(heading).is_some();
    let ignored = header.iter().filter(|heading| !heading.is_empty() && !is_read(heading));
    // A state may have been filled down past the last machine.
    let is_machine =
        |row: &Row| row.is_too_wide || row.cells.iter().any(|(column, _)| *column != Column::State);
    Ok(Sheet {
        rows: below.into_iter().map(row).filter(is_machine).collect(),
        ignored: ignored.map(|heading| one_line(heading, 40)).collect(),
    })
}

/// `#N/A` is an empty cell.
fn is_comment(first_cell: &str) -> bool {
    first_cell.starts_with('#') && value(first_cell).is_some()
}

fn is_header(record: &StringRecord, named: &Columns) -> bool {
    let columns: Vec<_> = record.iter().filter_map(|heading| named.headed(heading)).collect();
    columns.contains(&Column::Name) && (columns.len() > 1 || record.iter().any(|it| label_key(it).is_some()))
}

/// Each with the line that it starts on.
fn records(text: &str, separator: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).trim(Trim::All).delimiter(separator);
    // Text in memory, in rows of any length, gives the reader nothing to fail on.
    builder.from_reader(text.as_bytes()).into_records().map_while(Result::ok).map(|record| {
        let (line, byte) = record.position().map_or((0, 0), |at| (at.line() as usize, at.byte() as usize));
        // The position is that before any empty lines.
        (line + text.bytes().skip(byte).take_while(|byte| *byte == b'\n').count(), record)
    })
}

/// Without the marks that keep a spreadsheet from taking text for a number; `None` for any way to say nothing.
fn value(cell: &str) -> Option<&str> {
    let text = cell.strip_prefix("=\"").unwrap_or(cell).trim_matches(['"', '\'', '\u{200b}']).trim();
    let is_blank =
        ["", "-", "–", "—", "n/a", "#n/a", "na", "null"].iter().any(|blank| text.eq_ignore_ascii_case(blank));
    (!is_blank).then_some(text)
}
