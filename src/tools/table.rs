//! A CSV or TSV file as rows and columns.

use anyhow::{Context, Result, ensure};

pub struct Table {
    pub delimiter: char,
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn is_named_as_one(name: &str) -> bool {
        [".csv", ".tsv"].iter().any(|end| name.to_lowercase().ends_with(end))
    }

    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let piped = name.starts_with("saved:");
        ensure!(piped || Self::is_named_as_one(name), "{name} is not a .csv or .tsv file");
        // Excel may name its delimiter in a line of its own.
        let text = text.trim_start_matches(['\n', '\r']);
        let text = if text.starts_with("sep=") { text.split_once('\n').map_or("", |cut| cut.1) } else { text };
        let header: String = text.lines().next().unwrap_or("").split('"').step_by(2).collect();
        let delimiter = ['|', '\t', ';', ','].into_iter().max_by_key(|c| header.matches(*c).count()).unwrap_or(',');
        ensure!(!piped || header.contains(delimiter) && !header.contains(char::is_numeric), "{name} is not a table");
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(delimiter as u8)
            .flexible(true)
            .trim(csv::Trim::All)
            .from_reader(text.as_bytes());
        let mut columns: Vec<_> = reader.headers()?.iter().map(str::to_owned).collect();
        columns.truncate(
            columns
                .iter()
                .rposition(|column| !column.is_empty())
                .with_context(|| format!("{name} has no header row"))?
                + 1,
        );
        let mut rows = Vec::new();
        for record in reader.records() {
            let record = record?;
            let line = record.position().map_or(0, csv::Position::line);
            ensure!(
                record.iter().skip(columns.len()).all(str::is_empty),
                "line {line} of {name} has more cells than its header; put quotes around any cell with a {delimiter:?}"
            );
            if record.iter().any(|cell| !cell.is_empty()) {
                rows.push((0..columns.len()).map(|index| record.get(index).unwrap_or("").to_owned()).collect());
            }
        }
        Ok(Self { delimiter, columns, rows })
    }

    pub fn column(&self, name: &str) -> Result<usize> {
        let index = self.columns.iter().position(|column| column.to_lowercase() == name.trim().to_lowercase());
        index.with_context(|| format!("there is no column {name:?}; the columns are {}", self.columns.join(", ")))
    }

    /// A column's cells as numbers, in whichever way the column writes them: `1,234.5`, `1.234,5` or `$12`.
    pub fn numbers(&self, column: usize) -> Vec<Option<f64>> {
        let cells =
            || self.rows.iter().map(|row| row[column].trim_matches(|c: char| c.is_whitespace() || "$€£¥%".contains(c)));
        let is_decimal_comma = |cell: &str| {
            let after =
                cell.rsplit_once(',').map(|cut| cut.1).filter(|digits| digits.chars().all(|c| c.is_ascii_digit()));
            after.is_some_and(|digits| digits.len() != 3 || cell.contains('.') || self.delimiter == ';')
        };
        let (point, grouping) = if cells().any(is_decimal_comma) { (',', '.') } else { ('.', ',') };
        let parse = |cell: &str| {
            let (sign, cell) =
                cell.strip_prefix('(').and_then(|cell| cell.strip_suffix(')')).map_or((1.0, cell), |cell| (-1.0, cell));
            // In a column with decimal commas, a point is a separator only before three digits.
            let whole = cell.split(point).next()?;
            whole.split(grouping).skip(1).all(|group| group.len() == 3).then_some(())?;
            let plain = cell
                .replace([grouping, ' ', '\u{a0}', '\u{202f}', '\'', '$', '€', '£'], "")
                .replace(point, ".")
                .replace('−', "-");
            plain.parse::<f64>().ok().filter(|value| value.is_finite()).map(|value| sign * value)
        };
        cells().map(parse).collect()
    }

    pub fn is_numeric(&self, column: usize) -> bool {
        2 * self.numbers(column).iter().flatten().count()
            > self.rows.iter().filter(|row| !row[column].is_empty()).count()
    }

    /// A row as `column: value` pairs.
    pub fn record(&self, row: &[String]) -> String {
        let pairs = self.columns.iter().zip(row).filter(|(_, cell)| !cell.is_empty());
        pairs.map(|(column, cell)| format!("{column}: {cell}")).collect::<Vec<_>>().join(", ")
    }
}
