//! What a case found: every run's figures, their medians, and the targets.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What one run measured, by name.
pub struct Figures(pub Vec<(&'static str, f64)>);

impl Figures {
    pub fn only(mut self, names: &[&str]) -> Self {
        self.0.retain(|(name, _)| names.contains(name));
        self
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub case: String,
    pub about: String,
    pub scale: f64,
    pub rows: Vec<Row>,
    pub targets: Vec<Target>,
}

/// One contender.
#[derive(Serialize, Deserialize)]
pub struct Row {
    pub label: String,
    pub figures: Vec<Figure>,
}

#[derive(Serialize, Deserialize)]
pub struct Figure {
    pub name: String,
    pub median: f64,
    /// In the order of the runs.
    pub runs: Vec<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Target {
    what: String,
    value: f64,
    bound: Bound,
    met: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

impl Report {
    pub fn of(rows: Vec<Row>) -> Self {
        Self { rows, ..Self::default() }
    }

    /// `None` if that contender was left out.
    fn figure(&self, label: &str, figure: &str) -> Option<&Figure> {
        self.rows.iter().find(|row| row.label == label)?.figure(figure)
    }

    pub fn median(&self, label: &str, figure: &str) -> Option<f64> {
        Some(self.figure(label, figure)?.median)
    }

    /// Holds a contender's figure against a bound.
    pub fn limit(&mut self, label: &str, figure: &str, bound: Bound) {
        if let Some(value) = self.median(label, figure) {
            self.target(format!("{figure} of {label}"), value, bound);
        }
    }

    /// Holds against a bound the least favourable ratio of a contender's figure to the others'.
    pub fn compare(&mut self, label: &str, figure: &str, others: &[&str], bound: Bound) {
        let ratios = others
            .iter()
            .filter_map(|other| Some((self.median(label, figure)? / self.median(other, figure)?, other)));
        let worst = match bound {
            Bound::AtLeast(_) => ratios.min_by(|a, b| a.0.total_cmp(&b.0)),
            Bound::AtMost(_) => ratios.max_by(|a, b| a.0.total_cmp(&b.0)),
        };
        if let Some((ratio, other)) = worst {
            self.target(format!("{figure} of {label} / {other}"), ratio, bound);
        }
    }

    /// Holds against a bound the ratio of a contender's figure to the other's least.
    pub fn compare_with_least(&mut self, label: &str, figure: &str, other: &str, bound: Bound) {
        if let Some((own, others)) = self.median(label, figure).zip(self.figure(other, figure)) {
            let ratio = own / others.sorted()[0];
            self.target(format!("{figure} of {label} / the least of {other}"), ratio, bound);
        }
    }

    fn target(&mut self, what: String, value: f64, bound: Bound) {
        let met = match bound {
            Bound::AtLeast(least) => value >= least,
            Bound::AtMost(most) => value <= most,
        };
        self.targets.push(Target { what, value, bound, met });
    }
}

impl Row {
    pub fn new(label: &str) -> Self {
        Self { label: label.into(), figures: Vec::new() }
    }

    pub fn once(label: &str, figures: Figures) -> Self {
        let mut row = Self::new(label);
        row.add(figures);
        row
    }

    /// Adds a run, with the same figures as those before it.
    pub fn add(&mut self, Figures(run): Figures) {
        for (index, (name, value)) in run.into_iter().enumerate() {
            if index == self.figures.len() {
                self.figures.push(Figure { name: name.into(), median: value, runs: Vec::new() });
            }
            let figure = &mut self.figures[index];
            figure.runs.push(value);
            let sorted = figure.sorted();
            figure.median = f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2]);
        }
    }

    pub fn figure(&self, name: &str) -> Option<&Figure> {
        self.figures.iter().find(|figure| figure.name == name)
    }
}

impl Figure {
    fn sorted(&self) -> Vec<f64> {
        let mut runs = self.runs.clone();
        runs.sort_by(f64::total_cmp);
        runs
    }
}

/// About three significant digits.
pub fn rounded(value: f64) -> String {
    match value {
        10_000.0.. => format!("{:.0}k", value / 1000.0),
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        0.1.. | 0.0 => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&rounded(self.median))?;
        match self.sorted()[..] {
            [least, .., most] => write!(f, " ({}–{})", rounded(least), rounded(most)),
            _ => Ok(()),
        }
    }
}

/// A Markdown table of medians and ranges, and a line for each target.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scale = if self.scale == 1.0 { String::new() } else { format!(", at scale {}", self.scale) };
        writeln!(f, "{}: {}{scale}\n", self.case, self.about)?;
        let mut columns = vec![vec![String::new()]];
        columns[0].extend(self.rows.iter().map(|row| row.label.clone()));
        for Figure { name, .. } in self.rows.iter().flat_map(|row| &row.figures) {
            if columns.iter().all(|column| column[0] != *name) {
                let cells =
                    self.rows.iter().map(|row| row.figure(name).map_or(String::new(), Figure::to_string));
                columns.push([name.clone()].into_iter().chain(cells).collect());
            }
        }
        columns.iter_mut().for_each(|column| column.insert(1, "---".into()));
        for line in 0..columns[0].len() {
            for column in &columns {
                let width = column.iter().map(|cell| cell.chars().count()).max().unwrap_or_default();
                write!(f, "| {:width$} ", column[line])?;
            }
            writeln!(f, "|")?;
        }
        self.targets.iter().try_for_each(|target| write!(f, "\n{target}"))?;
        if self.targets.is_empty() { Ok(()) } else { writeln!(f) }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.met { "met" } else { "MISSED" };
        write!(f, "{verdict:7}{}: {}, ", self.what, rounded(self.value))?;
        match self.bound {
            Bound::AtLeast(least) => write!(f, "target at least {least}"),
            Bound::AtMost(most) => write!(f, "target at most {most}"),
        }
    }
}
