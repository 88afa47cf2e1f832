//! Keeps the stored form of a type apart from the type that the code works with.

/// Implements `Serialize` and `Deserialize` for a working type through its format type.
///
/// The format type mirrors the working type under `#[serde(remote = "...")]`, and spells out every key. No value of
/// it is ever built, so it costs nothing at run time. If a field of the working type is renamed or added, the mirror
/// stops compiling, and the stored key stays as it was.
///
/// ```text
/// #[derive(Serialize, Deserialize)]
/// #[serde(remote = "Queue")]
/// struct QueueFormat {
///     #[serde(rename = "key")]
///     key: Template,
/// }
/// stored_as!(Queue, QueueFormat);
/// ```
///
/// For a type that is hashed or sent but never read back, write `stored_as!(write_only Queue, QueueFormat)`.
macro_rules! stored_as {
    (write_only $working:ty, $format:ty) => {
        impl ::serde::Serialize for $working {
            fn serialize<S: ::serde::Serializer>(&self, serializer: S) -> ::std::result::Result<S::Ok, S::Error> {
                <$format>::serialize(self, serializer)
            }
        }
    };
    ($working:ty, $format:ty) => {
        $crate::base::stored::stored_as!(write_only $working, $format);

        impl<'de> ::serde::Deserialize<'de> for $working {
            fn deserialize<D: ::serde::Deserializer<'de>>(deserializer: D) -> ::std::result::Result<Self, D::Error> {
                <$format>::deserialize(deserializer)
            }
        }
    };
}

pub(crate) use stored_as;

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};

    #[derive(Debug, PartialEq)]
    struct Working {
        new_name: u8,
    }

    #[derive(Serialize, Deserialize)]
    #[serde(remote = "Working")]
    struct WorkingFormat {
        #[serde(rename = "old_name")]
        new_name: u8,
    }
    stored_as!(Working, WorkingFormat);

    #[test]
    fn the_format_decides_the_keys() {
        let stored = serde_json::to_string(&Working { new_name: 1 }).unwrap();
        assert_eq!(stored, r#"{"old_name":1}"#);
        assert_eq!(serde_json::from_str::<Working>(&stored).unwrap(), Working { new_name: 1 });
    }
}
