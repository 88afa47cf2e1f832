//! Works out the iterations of a loop, and the names that each has.

use std::collections::BTreeMap;

use serde_json::{Map, json};

use super::strategy::Loop;
use crate::base::expr::{Datum, Scope, Value, parse_json, text_of};
use crate::model::entities::{Frame, Shaped, Strategy};

/// The limit on a loop's iterations.
pub const MAX_ITERATIONS: usize = 10_000;
/// The limit on the bytes that a matrix's combinations take.
const MAX_MATRIX_SIZE: usize = 4 << 20;

/// A value for each axis of a matrix, or for some of them.
type Combination = Map<String, Value>;

/// The iterations of one loop.
#[derive(Clone, Debug, Default)]
pub struct Iterations {
    /// For a `while`, the most that there may be.
    pub count: usize,
    /// A matrix's combinations or a list's items; none where the loop only counts.
    pub(in crate::model) values: Vec<Value>,
    pub(in crate::model) is_matrix: bool,
    /// Whether the values come from outside the repository, and so are not trusted.
    pub(in crate::model) is_outside: bool,
}

/// Why a loop's iterations cannot be worked out.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct LoopError {
    pub message: String,
    pub hint: &'static str,
    /// Whether the loop is too large, rather than wrong.
    pub is_limit: bool,
}

impl LoopError {
    fn invalid(message: String, hint: &'static str) -> Self {
        Self { message, hint, is_limit: false }
    }

    fn too_large(message: String, hint: &'static str) -> Self {
        Self { message, hint, is_limit: true }
    }
}

fn check_count(count: usize) -> Result<(), LoopError> {
    if count > MAX_ITERATIONS {
        let message = format!("this loop has more than {MAX_ITERATIONS} iterations");
        return Err(LoopError::too_large(message, "use fewer values, or loop in a script"));
    }
    Ok(())
}

/// Works out a loop's iterations, with the names in `scope`.
pub fn list(strategy: &Strategy, scope: &Scope) -> Result<Iterations, LoopError> {
    let mut reader = Reader { scope, is_outside: false };
    let mut iterations = match &strategy.kind {
        Loop::While { most, .. } => Iterations::counted(reader.number(most.as_ref())?.unwrap_or(MAX_ITERATIONS)),
        Loop::Repeat { counts, items, is_percentage } => {
            let unit = if *is_percentage { Unit::Percent } else { Unit::Items };
            reader.repeat(counts, items.as_ref(), unit)?
        }
        Loop::Matrix { axes, include, exclude } => {
            let mut matrix = Matrix { axes: Vec::new() };
            for (name, values) in axes {
                matrix.axes.push((name, reader.items(values)?));
            }
            let include = reader.combinations(include.as_ref())?;
            let exclude = reader.combinations(exclude.as_ref())?;
            Iterations { is_matrix: true, ..Iterations::over(matrix.combinations(include, &exclude)?) }
        }
    };
    check_count(iterations.count)?;
    iterations.is_outside = reader.is_outside;
    Ok(iterations)
}

/// What a counted loop's `start` and `end` are measured in.
#[derive(Clone, Copy)]
enum Unit {
    Items,
    Percent,
}

impl Unit {
    fn index(self, position: usize, length: usize) -> usize {
        match self {
            Self::Items => position,
            Self::Percent => length.saturating_mul(position).div_ceil(100),
        }
    }
}

/// Evaluates the parts of a loop, and notes whether any comes from outside the repository.
struct Reader<'a> {
    scope: &'a Scope,
    is_outside: bool,
}

impl Reader<'_> {
    fn value(&mut self, shaped: &Shaped) -> Result<Value, LoopError> {
        let evaluated =
            shaped.value(self.scope).map_err(|error| LoopError::invalid(error.explain(), "correct the loop"))?;
        self.is_outside |= evaluated.outside;
        Ok(evaluated.value)
    }

    /// Reads a list. Variables and outputs are text, which may be JSON, or items with commas or line breaks between.
    fn items(&mut self, shaped: &Shaped) -> Result<Vec<Value>, LoopError> {
        let items = match self.value(shaped)? {
            Value::Array(items) => items,
            Value::String(text) => match parse_json(&text) {
                Ok(Value::Array(items)) => items,
                _ => text.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty()).map(Value::from).collect(),
            },
            single => vec![single],
        };
        check_count(items.len())?;
        Ok(items)
    }

    fn number(&mut self, shaped: Option<&Shaped>) -> Result<Option<usize>, LoopError> {
        let Some(shaped) = shaped else { return Ok(None) };
        let text = text_of(&self.value(shaped)?);
        match text.trim().parse() {
            Ok(number) => Ok(Some(number)),
            Err(_) => Err(LoopError::invalid(format!("`{text}` is not a whole number"), "write one such as `3`")),
        }
    }

    /// Reads a matrix's `include` or `exclude`.
    fn combinations(&mut self, shaped: Option<&Shaped>) -> Result<Vec<Combination>, LoopError> {
        let Some(shaped) = shaped else { return Ok(Vec::new()) };
        let mut combinations = Vec::new();
        for item in self.items(shaped)? {
            let Value::Object(combination) = item else {
                let hint = "give each item of `include` and `exclude` as `axis: value` pairs";
                return Err(LoopError::invalid(format!("`{item}` is not a map"), hint));
            };
            combinations.push(combination);
        }
        Ok(combinations)
    }

    fn repeat(
        &mut self,
        counts: &BTreeMap<String, Shaped>,
        items: Option<&Shaped>,
        unit: Unit,
    ) -> Result<Iterations, LoopError> {
        // An error in one of these counts only once the number is needed.
        let times = self.number(counts.get("iterations"));
        let start = self.number(counts.get("start"));
        let end = self.number(counts.get("end"));
        let partition_size = self.number(counts.get("partition-size"));

        let Some(items) = items else {
            return match times? {
                Some(times) => Ok(Iterations::counted(times)),
                None => Err(LoopError::invalid("this loop has nothing to count".into(), "add `iterations` or `items`")),
            };
        };
        let items = self.items(items)?;
        let times = times?;
        let end = match end? {
            Some(end) => unit.index(end, items.len()).min(items.len()),
            None => items.len(),
        };
        let start = unit.index(start?.unwrap_or(0), items.len()).min(end);
        let chosen = &items[start..end];
        let mut values = match partition_size? {
            Some(size) => chosen.chunks(size.max(1)).map(Value::from).collect(),
            None => chosen.to_vec(),
        };
        if let Some(times) = times {
            values.truncate(times);
        }
        Ok(Iterations::over(values))
    }
}

struct Matrix<'a> {
    /// Each axis's name and values.
    axes: Vec<(&'a str, Vec<Value>)>,
}

impl Matrix<'_> {
    /// Lists the combinations.
    ///
    /// An `exclude` drops every combination that it matches. An `include` adds its other keys to the combinations that
    /// it matches, and if it matches none, it is a combination of its own.
    fn combinations(&self, include: Vec<Combination>, exclude: &[Combination]) -> Result<Vec<Value>, LoopError> {
        self.check_size(&include, exclude)?;
        if let Some(key) = exclude.iter().flat_map(Map::keys).find(|key| !self.has_axis(key)) {
            let message = format!("`exclude` names `{key}`, which is no axis of this matrix");
            return Err(LoopError::invalid(message, "correct the name"));
        }

        let mut combinations = self.product();
        combinations.retain(|combination| !exclude.iter().any(|excluded| self.matches(combination, excluded)));
        let mut unmatched = Vec::new();
        for included in include {
            let mut is_matched = false;
            for combination in &mut combinations {
                if self.matches(combination, &included) {
                    combination.extend(included.clone());
                    is_matched = true;
                }
            }
            if !is_matched {
                unmatched.push(included);
            }
        }
        Ok(combinations.into_iter().chain(unmatched).map(Value::Object).collect())
    }

    /// Refuses a matrix that is too large, before any of it is built.
    fn check_size(&self, include: &[Combination], exclude: &[Combination]) -> Result<(), LoopError> {
        let mut count: usize = 1;
        for (_, values) in &self.axes {
            count = count.saturating_mul(values.len());
        }
        check_count(count)?;

        let mut size_of_one = exclude.len();
        for (name, values) in &self.axes {
            let longest_value = values.iter().map(|value| value.to_string().len()).max().unwrap_or(0);
            size_of_one += name.len() + longest_value;
        }
        for included in include {
            size_of_one += json!(included).to_string().len();
        }
        if count.saturating_mul(size_of_one) > MAX_MATRIX_SIZE {
            let message = "this matrix's combinations take more than 4 MiB".to_owned();
            return Err(LoopError::too_large(message, "use fewer or shorter values"));
        }
        Ok(())
    }

    /// Lists every combination of the axes' values. The last axis changes fastest.
    fn product(&self) -> Vec<Combination> {
        if self.axes.is_empty() {
            return Vec::new();
        }
        let mut combinations = vec![Combination::new()];
        for (name, values) in &self.axes {
            let mut extended = Vec::new();
            for combination in &combinations {
                for value in values {
                    let mut combination = combination.clone();
                    combination.insert((*name).to_owned(), value.clone());
                    extended.push(combination);
                }
            }
            combinations = extended;
        }
        combinations
    }

    fn has_axis(&self, key: &str) -> bool {
        self.axes.iter().any(|(name, _)| *name == key)
    }

    /// Tells whether a combination has the values that `pattern` gives for axes.
    fn matches(&self, combination: &Combination, pattern: &Combination) -> bool {
        pattern.iter().all(|(key, value)| !self.has_axis(key) || text_of(&combination[key]) == text_of(value))
    }
}

impl Iterations {
    fn counted(count: usize) -> Self {
        Self { count, ..Self::default() }
    }

    fn over(values: Vec<Value>) -> Self {
        Self { count: values.len(), values, ..Self::default() }
    }

    /// Returns what `matrix` and `strategy` hold in one iteration.
    pub fn names(&self, index: usize) -> (Map<String, Value>, Value) {
        let mut strategy = json!({"iteration": index, "index": index, "iterations": self.count, "total": self.count});
        strategy["identifierPostFix"] = format!("_{index}").into();
        match self.values.get(index).cloned() {
            Some(Value::Object(combination)) if self.is_matrix => (combination, strategy),
            item => {
                strategy["item"] = item.clone().unwrap_or(index.into());
                strategy["partition"] = item.unwrap_or_default();
                (Map::new(), strategy)
            }
        }
    }

    /// Tells one iteration from the others, for people.
    pub fn label(&self, index: usize) -> String {
        match self.values.get(index) {
            Some(Value::Object(combination)) => combination.values().map(text_of).collect::<Vec<_>>().join(", "),
            Some(item) => text_of(item),
            None => index.to_string(),
        }
    }

    /// Gives a frame the names of one iteration.
    pub fn enter(&self, index: usize, frame: &mut Frame) {
        let datum = if self.is_outside { Datum::Outside } else { Datum::Trusted };
        let (matrix, strategy) = self.names(index);
        frame.matrix.extend(matrix.into_iter().map(|(axis, value)| (axis, datum(value))));
        frame.strategy = Some(datum(strategy));
        frame.iteration = Some(index);
    }
}

impl Strategy {
    /// Gives a frame the names that an iteration will have, without values, so that expressions can be checked.
    pub fn outline(&self, frame: &mut Frame) {
        let (_, strategy) = Iterations::default().names(0);
        let names = strategy.as_object().into_iter().flat_map(Map::keys);
        frame.strategy = Some(Datum::map(names.map(|name| (name, Datum::Later))));

        let Loop::Matrix { axes, include, .. } = &self.kind else { return };
        let mut keys: Vec<String> = axes.iter().map(|(axis, _)| axis.clone()).collect();
        let included = match include {
            Some(Shaped::List(items)) => items.as_slice(),
            other => other.as_slice(),
        };
        for item in included {
            match item {
                Shaped::Map(fields) => keys.extend(fields.keys().cloned()),
                // An empty name stands for keys that are not known yet.
                _ => keys.push(String::new()),
            }
        }
        frame.matrix.extend(keys.into_iter().map(|key| (key, Datum::Later)));
    }
}
