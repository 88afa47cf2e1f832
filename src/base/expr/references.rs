//! The names and functions that an expression uses, found without evaluating it.

use ::cel::IdedExpr;
use ::cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};

use super::ExprError;
use crate::base::diagnostic::suggest;

/// A name such as `artifacts.primary.tag`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub path: Vec<String>,
    /// Under `has()` or `.?`, so it may be absent.
    pub optional: bool,
    /// In a branch that is not always evaluated.
    pub conditional: bool,
}

/// Every function that an expression may call. Each has a cost that `cost` can bound.
const FUNCTIONS: [&str; 26] = [
    "size",
    "startsWith",
    "endsWith",
    "matches",
    "int",
    "uint",
    "double",
    "string",
    "bool",
    "text",
    "lowerAscii",
    "upperAscii",
    "trim",
    "replace",
    "split",
    "join",
    "substring",
    "charAt",
    "indexOf",
    "lastIndexOf",
    "orValue",
    "hasValue",
    "value",
    "duration",
    "timestamp",
    "dyn",
];

impl Reference {
    /// Reads `a.b.c`, when that is all there is.
    pub(super) fn plain(cel: &str) -> Option<Self> {
        let is_name = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
                && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let plain =
            cel.split('.').all(is_name) && !cel.starts_with("secrets.") && !matches!(cel, "true" | "false" | "null");
        plain.then(|| Self { path: cel.split('.').map(str::to_owned).collect(), optional: false, conditional: false })
    }
}

pub(super) fn collect(expr: &mut IdedExpr) -> Result<Vec<Reference>, ExprError> {
    let mut collector = Collector::default();
    collector.visit(expr, false)?;
    let mut found = collector.found;
    let tested: Vec<Vec<String>> = found.iter().filter(|r| r.optional).map(|r| r.path.clone()).collect();
    for reference in &mut found {
        reference.optional |= tested.iter().any(|path| reference.path.starts_with(path));
    }
    Ok(found)
}

#[derive(Default)]
struct Collector {
    found: Vec<Reference>,
    /// The variables of the loops that the walk is inside.
    locals: Vec<String>,
}

impl Collector {
    fn visit(&mut self, expr: &mut IdedExpr, conditional: bool) -> Result<(), ExprError> {
        if let Some((path, optional)) = path_of(expr) {
            if !self.locals.contains(&path[0]) {
                self.found.push(Reference { path, optional, conditional });
            }
            return Ok(());
        }
        let outer_locals = self.locals.len();
        let mut short_circuits = false;
        match &mut expr.expr {
            Expr::Call(call) => {
                check_function(call)?;
                let lazy = [operators::CONDITIONAL, operators::LOGICAL_AND, operators::LOGICAL_OR];
                short_circuits = lazy.contains(&call.func_name.as_str());
            }
            Expr::Comprehension(fold) => {
                self.visit(&mut fold.iter_range, conditional)?;
                self.locals.extend([fold.iter_var.clone(), fold.accu_var.clone()]);
                self.locals.extend(fold.iter_var2.clone());
            }
            _ => {}
        }
        let range_visited = usize::from(self.locals.len() > outer_locals);
        for (index, child) in children(expr).into_iter().enumerate().skip(range_visited) {
            self.visit(child, conditional || short_circuits && index > 0)?;
        }
        self.locals.truncate(outer_locals);
        Ok(())
    }
}

fn check_function(call: &CallExpr) -> Result<(), ExprError> {
    let name = call.func_name.as_str();
    if name.starts_with(char::is_alphabetic) && !FUNCTIONS.contains(&name) {
        return Err(ExprError::new(format!("unknown function `{name}`"))
            .hint(suggest(name, FUNCTIONS.into_iter().chain(super::functions::OWN))));
    }
    Ok(())
}

/// Returns the name that `expr` spells, and whether it may be absent.
pub(super) fn path_of(expr: &IdedExpr) -> Option<(Vec<String>, bool)> {
    let (operand, field, optional) = match &expr.expr {
        Expr::Ident(name) => return Some((vec![name.clone()], false)),
        Expr::Select(select) => (&*select.operand, select.field.clone(), select.test),
        Expr::Call(call) => {
            let optional = [operators::OPT_SELECT, operators::OPT_INDEX].contains(&call.func_name.as_str());
            let [operand, key] = call.args.as_slice() else { return None };
            let Expr::Literal(LiteralValue::String(key)) = &key.expr else { return None };
            (optional || call.func_name == operators::INDEX).then(|| (operand, key.inner().to_owned(), optional))?
        }
        _ => return None,
    };
    let (mut path, inner_optional) = path_of(operand)?;
    path.push(field);
    Some((path, optional || inner_optional))
}

/// Lists the operands of `expr`. A loop's range comes first.
pub(super) fn children(expr: &mut IdedExpr) -> Vec<&mut IdedExpr> {
    match &mut expr.expr {
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::Comprehension(fold) => {
            let fold = &mut **fold;
            vec![&mut fold.iter_range, &mut fold.accu_init, &mut fold.loop_cond, &mut fold.loop_step, &mut fold.result]
        }
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Select(select) => vec![&mut *select.operand],
        Expr::Map(::cel::common::ast::MapExpr { entries })
        | Expr::Struct(::cel::common::ast::StructExpr { entries, .. }) => entries
            .iter_mut()
            .flat_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                EntryExpr::StructField(field) => vec![&mut field.value],
            })
            .collect(),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
    }
}
