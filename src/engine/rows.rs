//! A change's rows as JSON. Most values stand twice in a message; each is escaped once, then copied.

use std::{cell::RefCell, ops::Range};

use rowcall_change::{Change, Value, write_json_string};

#[derive(Clone)]
pub(super) struct Field {
    pub column: usize,
    /// `"name":{"oldVal":null,"newVal":`, whose beginnings serve for the other places.
    text: Box<[u8]>,
}

const OLD: &[u8] = br#"{"oldVal":"#;
const NULL: &[u8] = b"null";
const NEW: &[u8] = br#","newVal":"#;

impl Field {
    pub fn new(column: usize, name: &str) -> Self {
        Self { column, text: [&quoted(name)[..], b":", OLD, NULL, NEW].concat().into() }
    }

    fn before_old(&self) -> &[u8] {
        &self.text[..self.text.len() - NULL.len() - NEW.len()]
    }

    fn label(&self) -> &[u8] {
        &self.text[..self.text.len() - OLD.len() - NULL.len() - NEW.len()]
    }
}

/// Where a changed column's values have been written.
struct Difference {
    column: usize,
    old: Range<usize>,
    new: Range<usize>,
}

/// Holds only an allocation.
#[derive(Default)]
pub(super) struct Rows(RefCell<Vec<Difference>>);

impl Rows {
    /// Writes the members `changed`, `newData` and `oldData`. None of `fields` is unknown.
    pub fn write(&self, change: &Change<'_>, fields: &[Field], out: &mut Vec<u8>) {
        let differences = &mut *self.0.borrow_mut();
        differences.clear();
        out.extend_from_slice(br#""changed":"#);
        let changed = fields.iter().filter(|field| change.changed(field.column));
        write_list(*b"{}", changed, out, |field, out| differences.push(write_difference(change, field, out)));
        out.extend_from_slice(br#","newData":"#);
        let start = out.len();
        write_copying(change.new, fields, differences.iter_mut().map(|at| (at.column, &mut at.new)), out);
        let new_data = start..out.len();
        out.extend_from_slice(br#","oldData":"#);
        if change.new.is_none() || change.old.is_none() {
            let olds = differences.iter_mut().map(|at| (at.column, &mut at.old));
            return write_copying(change.old, fields, olds, out);
        }
        let mut from = new_data.start;
        for Difference { old, new, .. } in differences {
            out.extend_from_within(from..new.start);
            out.extend_from_within(old.clone());
            from = new.end;
        }
        out.extend_from_within(from..new_data.end);
    }
}

#[inline]
fn write_difference(change: &Change<'_>, field: &Field, out: &mut Vec<u8>) -> Difference {
    let (old, new) = change.values(field.column);
    let old_start = out.len() + field.before_old().len();
    if *old == Value::Null {
        out.extend_from_slice(&field.text);
    } else {
        out.extend_from_slice(field.before_old());
        old.write_json(out);
        out.extend_from_slice(NEW);
    }
    let new_start = out.len();
    new.write_json(out);
    out.push(b'}');
    Difference { column: field.column, old: old_start..new_start - NEW.len(), new: new_start..out.len() - 1 }
}

/// `written` has, in the order of `fields`, columns whose value stands in `out` already. Each
/// place is moved to that of its copy.
#[inline]
fn write_copying<'a>(
    row: Option<&[Value<'_>]>,
    fields: &[Field],
    written: impl Iterator<Item = (usize, &'a mut Range<usize>)>,
    out: &mut Vec<u8>,
) {
    let Some(row) = row else { return out.extend_from_slice(b"{}") };
    let mut written = written.peekable();
    write_list(*b"{}", fields, out, |field, out| {
        out.extend_from_slice(field.label());
        match written.next_if(|(column, _)| *column == field.column) {
            Some((_, place)) => {
                let start = out.len();
                out.extend_from_within(place.clone());
                *place = start..out.len();
            }
            None => row[field.column].write_json(out),
        }
    });
}

pub(super) fn write_row(row: Option<&[Value<'_>]>, fields: &[Field], out: &mut Vec<u8>) {
    write_copying(row, fields, std::iter::empty(), out);
}

#[inline]
pub(super) fn write_list<T>(
    brackets: [u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    out.push(brackets[0]);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(brackets[1]);
}

pub(super) fn quoted(text: &str) -> Vec<u8> {
    let mut json = Vec::new();
    write_json_string(text, &mut json);
    json
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use rowcall_change::{Action, Table, TableName, Transaction};
    use serde_json::{Map, Value as Json, json};

    use super::*;

    const VALUES: [Value<'static>; 7] = [
        Value::Null,
        Value::Bool(true),
        Value::Number("12.5"),
        Value::Text(""),
        Value::Text("null"),
        Value::Text("a \"quoted\"\nline"),
        Value::Json(r#"{"newVal":[null]}"#),
    ];

    fn parsed(value: &Value<'_>) -> Json {
        let mut json = Vec::new();
        value.write_json(&mut json);
        serde_json::from_slice(&json).unwrap()
    }

    #[test]
    fn copying_gives_what_writing_each_value_would() {
        let columns: Vec<String> = ["id", "a\"b", "é", "", "last"].map(Into::into).into();
        let table = &Rc::new(Table { name: TableName::new("public", "t"), columns, key: Vec::new() });
        let (rows, transaction) = (Rows::default(), &Transaction::default());
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let before = [(); 5].map(|()| random.choice(VALUES).unwrap());
            let after =
                before.map(|value| if random.bool() { value } else { random.choice(VALUES).unwrap() });
            let action = random.choice(Action::ALL).unwrap();
            let old = matches!(action, Action::Update | Action::Delete).then_some(&before[..]);
            let new = matches!(action, Action::Update | Action::Create).then_some(&after[..]);
            let change = Change { table, action, old, new, position: &0, transaction, defect: None };
            let carried: Vec<_> = (0..5).filter(|_| random.u8(..4) > 0).collect();
            let object = |member: &dyn Fn(usize) -> Option<Json>| -> Map<_, _> {
                carried.iter().filter_map(|at| Some((table.columns[*at].clone(), member(*at)?))).collect()
            };
            let expected = json!({
                "changed": object(&|at| {
                    let [old, new] = <[_; 2]>::from(change.values(at)).map(parsed);
                    (old != new).then(|| json!({"oldVal": old, "newVal": new}))
                }),
                "newData": object(&|at| Some(parsed(&new?[at]))),
                "oldData": object(&|at| Some(parsed(&old?[at]))),
            });
            let fields: Vec<_> = carried.iter().map(|at| Field::new(*at, &table.columns[*at])).collect();
            let mut out = b"{".to_vec();
            rows.write(&change, &fields, &mut out);
            assert_eq!(String::from_utf8(out).unwrap() + "}", expected.to_string(), "seed {seed}");
        }
    }
}
