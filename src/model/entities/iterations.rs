//! Works out the iterations of a loop, and the names that each has.

use serde::{Deserialize, Serialize};
use serde_json::{Map, json};

use super::strategy::Loop;
use super::{Frame, Shaped, Strategy};
use crate::base::expr::{Datum, Scope, Value, parse_json, text_of};

pub const MOST: usize = 10_000;
const LARGEST_VALUES: usize = 4 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Iterations {
    /// For a `while`, the most that there may be.
    pub count: usize,
    /// A matrix's combinations or a list's items; none where the loop only counts.
    values: Vec<Value>,
    is_matrix: bool,
    is_outside: bool,
}

pub struct LoopError {
    pub message: String,
    pub hint: &'static str,
    pub is_limit: bool,
}

fn invalid<T>(message: String, hint: &'static str) -> Result<T, LoopError> {
    Err(LoopError { message, hint, is_limit: false })
}

fn within_limit(count: usize) -> Result<usize, LoopError> {
    let message = format!("this loop has more than {MOST} iterations");
    let hint = "use fewer values, or loop in a script";
    if count <= MOST { Ok(count) } else { Err(LoopError { message, hint, is_limit: true }) }
}

struct Reader<'a> {
    scope: &'a Scope,
    is_outside: bool,
}

impl Reader<'_> {
    fn value(&mut self, shaped: &Shaped) -> Result<Value, LoopError> {
        let evaluated = shaped.value(self.scope).or_else(|error| invalid(error.explain(), "correct the loop"))?;
        self.is_outside |= evaluated.outside;
        Ok(evaluated.value)
    }

    /// Variables and outputs are text, which may be JSON or items with commas between.
    fn items(&mut self, shaped: &Shaped) -> Result<Vec<Value>, LoopError> {
        let items = match self.value(shaped)? {
            Value::Array(items) => items,
            Value::String(text) => match parse_json(&text) {
                Ok(Value::Array(items)) => items,
                _ => text.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty()).map(Value::from).collect(),
            },
            one => vec![one],
        };
        within_limit(items.len()).map(|_| items)
    }

    fn count(&mut self, shaped: Option<&Shaped>) -> Result<Option<usize>, LoopError> {
        let Some(text) = shaped.map(|shaped| self.value(shaped)).transpose()?.as_ref().map(text_of) else {
            return Ok(None);
        };
        text.trim()
            .parse()
            .map(Some)
            .or_else(|_| invalid(format!("`{text}` is not a whole number"), "write one such as `3`"))
    }

    fn combinations(&mut self, shaped: &Option<Shaped>) -> Result<Vec<Map<String, Value>>, LoopError> {
        let items = shaped.as_ref().map_or(Ok(Vec::new()), |shaped| self.items(shaped))?;
        let hint = "give each item of `include` and `exclude` as `axis: value` pairs";
        let map = |item| {
            if let Value::Object(map) = item { Ok(map) } else { invalid(format!("`{item}` is not a map"), hint) }
        };
        items.into_iter().map(map).collect()
    }
}

pub fn list(strategy: &Strategy, scope: &Scope) -> Result<Iterations, LoopError> {
    let mut reader = Reader { scope, is_outside: false };
    let (count, values) = match &strategy.kind {
        Loop::While { most, .. } => (reader.count(most.as_ref())?.unwrap_or(MOST), Vec::new()),
        Loop::Matrix { axes, include, exclude } => {
            let axes = axes.iter().map(|(axis, values)| Ok((axis, reader.items(values)?))).collect::<Result<_, _>>()?;
            let values = matrix(axes, reader.combinations(include)?, &reader.combinations(exclude)?)?;
            (values.len(), values)
        }
        Loop::Repeat { counts, items, is_percentage } => {
            let [times, start, end, size] =
                ["iterations", "start", "end", "partition-size"].map(|key| reader.count(counts.get(key)));
            match (items.as_ref().map(|items| reader.items(items)).transpose()?, times?) {
                (None, None) => {
                    return invalid("this loop has nothing to count".to_owned(), "add `iterations` or `items`");
                }
                (None, Some(times)) => (times, Vec::new()),
                (Some(items), times) => {
                    let place =
                        |at: usize| if *is_percentage { items.len().saturating_mul(at).div_ceil(100) } else { at };
                    let end = end?.map_or(items.len(), place).min(items.len());
                    let chosen = &items[start?.map_or(0, place).min(end)..end];
                    let mut values = match size? {
                        Some(size) => chosen.chunks(size.max(1)).map(Value::from).collect(),
                        None => chosen.to_vec(),
                    };
                    values.truncate(times.unwrap_or(usize::MAX));
                    (values.len(), values)
                }
            }
        }
    };
    let is_matrix = matches!(strategy.kind, Loop::Matrix { .. });
    Ok(Iterations { count: within_limit(count)?, values, is_matrix, is_outside: reader.is_outside })
}

/// An `exclude` drops every combination that it is part of. An `include` adds its other keys to
/// those that it is part of, or else is a combination of its own.
fn matrix(
    axes: Vec<(&String, Vec<Value>)>,
    include: Vec<Map<String, Value>>,
    exclude: &[Map<String, Value>],
) -> Result<Vec<Value>, LoopError> {
    let count = within_limit(axes.iter().fold(1, |count: usize, (_, values)| count.saturating_mul(values.len())))?;
    let widest = |values: &Vec<Value>| values.iter().map(|value| value.to_string().len()).max().unwrap_or(0);
    let width = axes.iter().map(|(axis, values)| axis.len() + widest(values)).sum::<usize>();
    let added = include.iter().map(|extra| json!(extra).to_string().len()).sum::<usize>();
    if count.saturating_mul(width + added + exclude.len()) > LARGEST_VALUES {
        let message = "this matrix's combinations take more than 4 MiB".to_owned();
        return Err(LoopError { message, hint: "use fewer or shorter values", is_limit: true });
    }
    let is_axis = |key: &String| axes.iter().any(|(axis, _)| *axis == key);
    if let Some(key) = exclude.iter().flat_map(Map::keys).find(|key| !is_axis(key)) {
        return invalid(format!("`exclude` names `{key}`, which is no axis of this matrix"), "correct the name");
    }
    let mut all = Vec::from_iter((!axes.is_empty()).then(Map::new));
    for (axis, values) in &axes {
        let with = |row: &Map<_, _>, value: &Value| {
            row.clone().into_iter().chain([((*axis).clone(), value.clone())]).collect()
        };
        all = all.iter().flat_map(|row| values.iter().map(|value| with(row, value))).collect();
    }
    let fits = |row: &Map<String, Value>, part: &Map<String, Value>| {
        part.iter().filter(|(key, _)| is_axis(key)).all(|(key, value)| text_of(&row[key]) == text_of(value))
    };
    all.retain(|row| !exclude.iter().any(|part| fits(row, part)));
    let mut own = Vec::new();
    for extra in include {
        let mut rows = all.iter_mut().filter(|row| fits(row, &extra)).peekable();
        own.extend(rows.peek().is_none().then(|| extra.clone()));
        rows.for_each(|row| row.extend(extra.clone()));
    }
    Ok(all.into_iter().chain(own).map(Value::Object).collect())
}

impl Iterations {
    /// Returns what `matrix` and `strategy` hold in one iteration.
    pub fn names(&self, index: usize) -> (Map<String, Value>, Value) {
        let value = self.values.get(index).cloned();
        let mut strategy = json!({"iteration": index, "index": index, "iterations": self.count, "total": self.count});
        strategy["identifierPostFix"] = format!("_{index}").into();
        match value {
            Some(Value::Object(row)) if self.is_matrix => (row, strategy),
            item => {
                (strategy["item"], strategy["partition"]) =
                    (item.clone().unwrap_or(index.into()), item.unwrap_or_default());
                (Map::new(), strategy)
            }
        }
    }

    /// Tells one iteration from the others, for people.
    pub fn label(&self, index: usize) -> String {
        match self.values.get(index) {
            Some(Value::Object(row)) => Vec::from_iter(row.values().map(text_of)).join(", "),
            Some(item) => text_of(item),
            None => index.to_string(),
        }
    }

    pub fn enter(&self, index: usize, frame: &mut Frame) {
        let datum = if self.is_outside { Datum::Outside } else { Datum::Trusted };
        let (matrix, strategy) = self.names(index);
        frame.matrix.extend(matrix.into_iter().map(|(axis, value)| (axis, datum(value))));
        (frame.strategy, frame.iteration) = (Some(datum(strategy)), Some(index));
    }
}

impl Strategy {
    /// Gives a frame the names that an iteration will have, for checking them.
    pub fn outline(&self, frame: &mut Frame) {
        let strategy = Iterations::default().names(0).1;
        let names = strategy.as_object().into_iter().flat_map(Map::keys);
        frame.strategy = Some(Datum::map(names.map(|name| (name, Datum::Later))));
        if let Loop::Matrix { axes, include, .. } = &self.kind {
            let items = if let Some(Shaped::List(items)) = include { items.as_slice() } else { include.as_slice() };
            let added = items.iter().flat_map(|item| match item {
                Shaped::Map(fields) => fields.keys().cloned().collect(),
                // Its keys are not known yet.
                _ => vec![String::new()],
            });
            frame
                .matrix
                .extend(axes.iter().map(|(axis, _)| axis.clone()).chain(added).map(|axis| (axis, Datum::Later)));
        }
    }
}
