//! Reads which branches a Git host's webhook is about.

use serde_json::Value;

/// Lists the branches that a push has moved. The list is empty for any other event, and if a tag has moved too.
pub fn pushed_branches(payload: &Value) -> Vec<String> {
    let mut branches = Vec::new();
    if let Some(changes) = payload["push"]["changes"].as_array() {
        // Bitbucket Cloud.
        for change in changes {
            let is_branch = change["new"]["type"] == "branch";
            branches.push(if is_branch { change["new"]["name"].as_str() } else { None });
        }
    } else if let Some(changes) = payload["changes"].as_array() {
        // Bitbucket Data Center.
        branches.extend(changes.iter().map(|change| branch_in(&change["refId"])));
    } else if payload["ref_type"] == "branch" {
        // GitHub and Gitea announce a new branch under its short name.
        branches.push(branch_in(&payload["ref"]).or(payload["ref"].as_str()));
    } else {
        branches.push(branch_in(&payload["ref"]));
    }
    let names: Option<Vec<String>> = branches.into_iter().map(|name| name.map(str::to_owned)).collect();
    names.unwrap_or_default()
}

fn branch_in(full_name: &Value) -> Option<&str> {
    full_name.as_str()?.strip_prefix("refs/heads/")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_host_names_the_branch_in_its_own_way() {
        let pushes = [
            json!({"ref": "refs/heads/a/b"}),
            json!({"ref": "a/b", "ref_type": "branch"}),
            json!({"changes": [{"refId": "refs/heads/a/b"}]}),
            json!({"push": {"changes": [{"new": {"type": "branch", "name": "a/b"}}]}}),
        ];
        for push in pushes {
            assert_eq!(pushed_branches(&push), ["a/b"], "{push}");
        }
        let with_a_tag = json!({"changes": [{"refId": "refs/heads/a/b"}, {"refId": "refs/tags/v1"}]});
        assert!(pushed_branches(&with_a_tag).is_empty());
        assert!(pushed_branches(&json!({"tag": "1.0"})).is_empty());
    }
}
