//! Finds the files that a job's scripts name. It goes by their words, and does not parse any shell.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use crate::base::diagnostic::{Code, Diagnostic, Hint, nearest};
use crate::base::snapshot::{File, Files, Objects, Pattern, SelectFiles, Tree};
use crate::model::entities::{Script, Shell};
use crate::model::plan::DeploymentSpec;

const SCRIPT_EXTENSIONS: [&str; 7] = ["sh", "bash", "py", "ps1", "rb", "pl", "js"];
const INTERPRETERS: [&str; 7] = ["sh", "bash", "python", "python3", "pwsh", "source", "."];
/// Each word is looked up in each folder that its script changes to, so only this many are followed.
const MOST_FOLDERS: usize = 16;

/// Lists the text of each of a job's scripts.
pub fn sources(spec: &DeploymentSpec) -> Vec<String> {
    let scripts = spec.steps().filter_map(|(_, step)| step.action.script());
    scripts.map(|script| script.script.source().to_owned()).collect()
}

/// Lists the files that a job's scripts name by a path, a folder or a glob.
pub fn files_named(spec: &DeploymentSpec, tree: &impl SelectFiles, objects: &dyn Objects) -> Files {
    let mut files = Files::new();
    // A bare word such as `deploy` or `api` is the name of a folder only by chance.
    for word in words(spec, tree, objects).iter().filter(|word| word.contains(['/', '.'])) {
        if let Some(pattern) = as_path(word) {
            files.extend(tree.select(&pattern).unwrap_or_default());
        }
    }
    files
}

/// Lists the words of a job's scripts, and of the script files that those name.
pub fn words(spec: &DeploymentSpec, tree: &impl SelectFiles, objects: &dyn Objects) -> BTreeSet<String> {
    words_of_scripts(sources(spec), tree, objects)
}

/// Lists the words of some scripts that start at the tree's root, and of the script files that those name.
pub fn words_of_scripts(scripts: Vec<String>, tree: &impl SelectFiles, objects: &dyn Objects) -> BTreeSet<String> {
    let mut words = BTreeSet::new();
    // Through links, a script that names itself may have endless paths.
    let mut seen = HashSet::new();
    let mut pending: Vec<(String, PathBuf)> = scripts.into_iter().map(|text| (text, PathBuf::new())).collect();
    while let Some((text, folder)) = pending.pop() {
        let mut folders = folders_entered(&text);
        folders.push(folder);
        for written in split_into_words(&text) {
            let in_folders = folders.iter().filter_map(|folder| file_beside(folder, written, tree));
            for word in [written.to_owned()].into_iter().chain(in_folders) {
                if !words.insert(word.clone()) {
                    continue;
                }
                let Some(file) = file_at(tree, &word) else { continue };
                let is_script = file.executable || has_script_extension(&word);
                if is_script
                    && seen.insert(file.id)
                    && let Ok(bytes) = objects.read(file.id)
                    && let Ok(script) = String::from_utf8(bytes)
                {
                    let its_folder = Path::new(&word).parent().map(Path::to_owned).unwrap_or_default();
                    pending.push((script, its_folder));
                }
            }
        }
    }
    words
}

fn split_into_words(script: &str) -> impl Iterator<Item = &str> {
    let lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    lines.flat_map(|line| line.split(is_separator))
}

/// Lists the folders that a script changes to, as in `cd ci && ./login.sh`.
fn folders_entered(script: &str) -> Vec<PathBuf> {
    let words: Vec<&str> = split_into_words(script).filter(|word| !word.is_empty()).collect();
    let mut folders = BTreeSet::new();
    for pair in words.windows(2) {
        if let ["cd" | "pushd", folder] = pair
            && as_path(folder).is_some()
        {
            folders.insert(PathBuf::from(folder));
        }
    }
    folders.into_iter().take(MOST_FOLDERS).collect()
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || "\"'`;|&<>()=,".contains(c)
}

/// Reads a word as a file in the script's own folder, as in `$(dirname "$0")/lib.sh` or `$HERE/lib.sh`.
fn file_beside(folder: &Path, word: &str, tree: &impl SelectFiles) -> Option<String> {
    if !word.contains(['/', '.']) {
        return None;
    }
    let relative = if word.starts_with(['/', '$']) { word.split_once('/')?.1 } else { word };
    let path = Path::new(".").join(folder).join(relative).to_str()?.to_owned();
    file_at(tree, &path).map(|_| path)
}

/// Reads a word as a path or glob below the root. `None` for one that is absolute, or is not about one file or folder.
pub fn as_path(word: &str) -> Option<Pattern> {
    let pattern = Pattern::new(word).ok()?;
    let is_inside = !word.starts_with('/') && !pattern.base().as_os_str().is_empty();
    is_inside.then_some(pattern)
}

/// Warns of each script file that a step runs, and that is missing or not executable.
pub fn check(spec: &DeploymentSpec, tree: &Tree) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    // An earlier command may have made the file, or made it executable.
    let mut earlier = String::new();
    for script in spec.steps().filter_map(|(_, step)| step.action.script()) {
        for command in commands(script) {
            if let Some(invocation) = file_run_by(command)
                && let Some(warning) = check_file(invocation, &earlier, tree, script)
            {
                warnings.push(warning.pointing_at(invocation.path));
            }
            earlier.push_str(command);
            earlier.push('\n');
        }
        earlier.push_str(script.script.source());
    }
    warnings
}

/// A command that runs a file.
#[derive(Clone, Copy)]
struct Invocation<'a> {
    path: &'a str,
    /// True for `./deploy.sh`, which must be executable, and false for `sh deploy.sh`.
    is_executed: bool,
}

/// `earlier` is the text of the job's commands before this one.
fn check_file(invocation: Invocation, earlier: &str, tree: &Tree, script: &Script) -> Option<Diagnostic> {
    let Invocation { path, is_executed } = invocation;
    let warning = |message: String| Diagnostic::warning(Code::Path, script.script.at(), message);
    if let Some(file) = file_at(tree, path) {
        if !is_executed || file.executable || earlier.contains("chmod") {
            return None;
        }
        let hint = format!("run `chmod +x {path}` and `git add --chmod=+x {path}`, and commit");
        return Some(warning(format!("`{path}` is not executable, so this step will fail")).hint(hint));
    }
    let pattern = as_path(path)?;
    // A missing submodule or a bad link has an error of its own.
    tree.select(&pattern).ok()?;
    let is_mentioned_earlier = |part| earlier.split_whitespace().any(|word| Path::new(word).ends_with(part));
    let is_made_earlier = pattern.base().iter().any(is_mentioned_earlier);
    let may_be_built = !earlier.is_empty() && !has_script_extension(path);
    if is_made_earlier || may_be_built {
        return None;
    }
    let folder = pattern.base().parent()?;
    let beside = tree.select(&Pattern::new(folder.join("*").to_str()?).ok()?).unwrap_or_default();
    let hint = match nearest(pattern.base().to_str()?, beside.keys().filter_map(|path| path.to_str())) {
        Some(near) => Hint::did_you_mean(near),
        None => "steps start at the root of the watched folder; check the spelling, and that it is committed".into(),
    };
    Some(warning(format!("`{path}` names no file in the repository")).hint(hint))
}

/// Lists a shell script's commands, up to the first after which a word may not be a path in the repository.
fn commands(script: &Script) -> Vec<&str> {
    let mut commands = Vec::new();
    if script.container.is_some() || !matches!(script.shell, Shell::Sh | Shell::Bash) {
        return commands;
    }
    let mut is_continued = false;
    for line in script.script.source().lines().map(str::trim).filter(|line| !line.starts_with('#')) {
        if !is_continued {
            for command in line.split([';', '&', '|']).map(str::trim) {
                let name = command.split_whitespace().next().unwrap_or_default().trim_start_matches('(');
                let opens_quote = ['"', '\''].iter().any(|quote| command.matches(*quote).count() % 2 == 1);
                if ["cd", "pushd", "case"].contains(&name) || opens_quote {
                    return commands;
                }
                commands.push(command);
            }
        }
        if line.contains("<<") {
            break;
        }
        is_continued = line.ends_with('\\');
    }
    commands
}

fn file_run_by(command: &str) -> Option<Invocation<'_>> {
    let mut words = command.split_whitespace().skip_while(|word| word.contains('=') || *word == "exec");
    let first = words.next()?;
    let is_executed = !INTERPRETERS.contains(&first);
    let path = if is_executed { first } else { words.next()? };
    let is_plain = path.chars().all(|c| c.is_alphanumeric() || "._-/".contains(c)) && !path.starts_with('-');
    let is_file = path.contains('/') || (!is_executed && has_script_extension(path));
    (is_plain && is_file).then_some(Invocation { path, is_executed })
}

fn file_at(tree: &impl SelectFiles, word: &str) -> Option<File> {
    // A bare word such as `deploy` is a command or an argument.
    if !word.contains(['/', '.']) {
        return None;
    }
    let pattern = as_path(word)?;
    let is_glob = !pattern.matches(pattern.base());
    if is_glob {
        return None;
    }
    tree.file_at(pattern.base())
}

fn has_script_extension(path: &str) -> bool {
    Path::new(path).extension().is_some_and(|end| SCRIPT_EXTENSIONS.iter().any(|known| end == *known))
}
