//! Recognises the common shell commands that read their arguments or their input as code.

/// Words after which the real command comes.
const WRAPPERS: [&str; 19] = [
    "sudo", "doas", "env", "exec", "command", "builtin", "time", "nohup", "setsid", "nice", "timeout", "xargs", "if",
    "elif", "then", "else", "do", "while", "{",
];
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "zsh", "ksh"];
/// These hand their arguments to a shell.
const SHELL_EVALUATORS: [&str; 5] = ["eval", "ssh", "trap", "watch", "alias"];
/// These run their arguments in a language of their own. In bash, arithmetic can run commands too.
const OTHER_EVALUATORS: [&str; 6] = ["let", "declare", "typeset", "sed", "awk", "gawk"];
/// These start a shell when they are given `-c`. `$` is a command whose name is not known.
const WITH_COMMAND_FLAG: [&str; 5] = ["su", "runuser", "flock", "script", "$"];
const INTERPRETERS: [&str; 6] = ["python", "python3", "perl", "ruby", "node", "pwsh"];
/// Inside `[[ ]]`, the operands of these are evaluated as arithmetic.
const COMPARISONS: [&str; 7] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v"];

/// What one simple command does with the text that it is given.
#[derive(Default)]
pub struct Command<'a> {
    pub name: &'a str,
    pub runs_arguments: bool,
    pub runs_input: bool,
    /// Whether what the command runs is shell code.
    pub runs_shell: bool,
}

impl<'a> Command<'a> {
    /// In `text`, `$` stands for each expansion.
    pub fn read(text: &'a str) -> Self {
        let words: Vec<&str> = text.split_whitespace().filter(|word| !is_redirection(word)).map(base_name).collect();
        let Some(name_index) = (0..words.len()).find(|index| !precedes_name(&words, *index)) else {
            return Self::default();
        };
        let name = if words[name_index].contains('$') { "$" } else { words[name_index] };
        let has_any = |list: &[&str]| words.iter().any(|word| list.contains(word));

        // A shell may be started by anything, as in `docker exec box sh -c`.
        let only_prints = matches!(name, "echo" | "printf");
        let shell_index = if only_prints { None } else { words.iter().position(|word| SHELLS.contains(word)) };
        let source = match shell_index {
            Some(index) => code_source(&words[index + 1..], "c"),
            None if INTERPRETERS.contains(&name) => code_source(&words[name_index + 1..], "ce"),
            None => CodeSource::Elsewhere,
        };
        let has_command_flag = WITH_COMMAND_FLAG.contains(&name) && has_any(&["-c", "-ec", "-lc", "--command"]);
        let hands_to_shell = has_command_flag || SHELL_EVALUATORS.contains(&name);
        let compares_numbers = has_any(&["[[", "]]"]) && has_any(&COMPARISONS);
        let evaluates = compares_numbers || OTHER_EVALUATORS.contains(&name);
        Self {
            name,
            runs_arguments: source == CodeSource::Argument || hands_to_shell || evaluates,
            runs_input: source == CodeSource::Input || name == "ssh",
            runs_shell: shell_index.is_some() || hands_to_shell,
        }
    }
}

fn is_redirection(word: &str) -> bool {
    word.contains(['<', '>'])
}

fn base_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

/// Tells whether a word comes before the command's name, as all but the last do in `sudo -u app A=1 timeout 5 make`.
fn precedes_name(words: &[&str], index: usize) -> bool {
    let word = words[index];
    let is_option = word.starts_with(['-', '!']);
    let is_option_value = index > 0 && matches!(words[index - 1], "-u" | "-g" | "-n" | "-I");
    let is_assignment = word.contains('=');
    let is_number = word.starts_with(|c: char| c.is_ascii_digit());
    WRAPPERS.contains(&word) || is_option || is_option_value || is_assignment || is_number
}

/// Where an interpreter takes its code from.
#[derive(PartialEq)]
enum CodeSource {
    Argument,
    Input,
    /// The code is in a file, or the command is no interpreter.
    Elsewhere,
}

/// `inline_flags` are the letters of the options that take code, such as the `c` of `sh -c`.
fn code_source(arguments: &[&str], inline_flags: &str) -> CodeSource {
    let mut arguments = arguments.iter();
    while let Some(word) = arguments.next() {
        let Some(flags) = word.strip_prefix(['-', '+']) else { return CodeSource::Elsewhere };
        let is_long_option = flags.starts_with('-');
        if is_long_option {
            continue;
        }
        if flags.contains(|flag| inline_flags.contains(flag)) {
            return CodeSource::Argument;
        }
        if flags.is_empty() || flags.contains('s') {
            return CodeSource::Input;
        }
        // The next word is this option's value, as in `-o pipefail`.
        if flags.ends_with(['o', 'O']) {
            arguments.next();
        }
    }
    CodeSource::Input
}
