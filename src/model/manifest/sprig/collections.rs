//! Sprig's functions for lists and maps.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{Called, is_empty};
use crate::base::expr::text_of;
use crate::model::manifest::{array, entries, merge};

pub(super) fn call(name: &str, arguments: &[Value]) -> Called {
    let result = match (name, arguments) {
        ("list", items) => items.into(),
        ("first", [list]) => array(list).first().cloned().unwrap_or_default(),
        ("last", [list]) => array(list).last().cloned().unwrap_or_default(),
        ("has", [item, list]) => array(list).contains(item).into(),
        ("append", [list, item]) => array(list).iter().chain([item]).cloned().collect(),
        ("concat", lists) => lists.iter().flat_map(array).cloned().collect(),
        ("compact", [list]) => array(list).iter().filter(|item| !is_empty(item)).cloned().collect(),
        ("uniq", [list]) => {
            let mut seen = HashSet::new();
            array(list).iter().filter(|item| seen.insert(*item)).cloned().collect()
        }
        ("sortAlpha", [list]) => {
            let mut words: Vec<String> = array(list).iter().map(text_of).collect();
            words.sort();
            words.into()
        }
        ("dict", keys_and_values) => dict(keys_and_values),
        ("get", [map, key]) => map.get(text_of(key)).cloned().unwrap_or(json!("")),
        ("hasKey", [map, key]) => map.get(text_of(key)).is_some().into(),
        ("keys", maps) => maps.iter().flat_map(entries).map(|(key, _)| key.as_str()).collect(),
        ("pick", [map, keys @ ..]) => filter_keys(map, |key| keys.iter().any(|named| named == key)),
        ("omit", [map, keys @ ..]) => filter_keys(map, |key| keys.iter().all(|named| named != key)),
        ("dig", [path @ .., fallback, map]) => {
            path.iter().try_fold(map, |inner, key| inner.get(text_of(key))).unwrap_or(fallback).clone()
        }
        ("merge", maps) => {
            // The earliest map wins, but an empty value never wins over one that is not.
            let weakest_first = maps.iter().rev();
            merge_all(weakest_first.clone().cloned().chain(weakest_first.map(without_empty)))
        }
        ("mergeOverwrite", maps) => merge_all(maps.iter().cloned()),
        ("deepCopy", [value]) => value.clone(),
        _ => return Ok(None),
    };
    Ok(Some(result))
}

/// A last key without a value gets empty text.
fn dict(keys_and_values: &[Value]) -> Value {
    keys_and_values.chunks(2).map(|pair| (text_of(&pair[0]), pair.get(1).cloned().unwrap_or(json!("")))).collect()
}

fn filter_keys(map: &Value, is_kept: impl Fn(&str) -> bool) -> Value {
    entries(map).filter(|(key, _)| is_kept(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// Later maps win.
fn merge_all(maps: impl Iterator<Item = Value>) -> Value {
    let mut merged = json!({});
    for map in maps {
        merge(&mut merged, map);
    }
    merged
}

fn without_empty(value: &Value) -> Value {
    let Value::Object(entries) = value else { return value.clone() };
    let kept = entries.iter().filter(|(_, inner)| !is_empty(inner));
    kept.map(|(key, inner)| (key.clone(), without_empty(inner))).collect()
}
