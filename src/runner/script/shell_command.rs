//! Recognises the common shell commands that read their arguments or their input as code.

/// Words after which the real command comes.
const WRAPPERS: [&str; 19] = [
    "sudo", "doas", "env", "exec", "command", "builtin", "time", "nohup", "setsid", "nice", "timeout", "xargs", "if",
    "elif", "then", "else", "do", "while", "{",
];
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "zsh", "ksh"];
const SHELL_EVALUATORS: [&str; 5] = ["eval", "ssh", "trap", "watch", "alias"];
/// In bash, arithmetic can run commands too.
const OTHER_EVALUATORS: [&str; 6] = ["let", "declare", "typeset", "sed", "awk", "gawk"];
const WITH_COMMAND_FLAG: [&str; 5] = ["su", "runuser", "flock", "script", "$"];
const INTERPRETERS: [&str; 6] = ["python", "python3", "perl", "ruby", "node", "pwsh"];
const COMPARISONS: [&str; 7] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v"];

#[derive(Default)]
pub struct Command<'a> {
    pub name: &'a str,
    pub runs_arguments: bool,
    pub runs_input: bool,
    /// Whether what it runs is shell code.
    pub runs_shell: bool,
}

impl<'a> Command<'a> {
    /// In `text`, `$` stands for each expansion.
    pub fn read(text: &'a str) -> Self {
        let words: Vec<&str> = text
            .split_whitespace()
            .filter(|word| !word.contains(['<', '>']))
            .map(|word| word.rsplit('/').next().unwrap_or(word))
            .collect();
        let is_prefix = |at: &usize| {
            let word = words[*at];
            let is_option =
                word.starts_with(['-', '!']) || *at > 0 && matches!(words[at - 1], "-u" | "-g" | "-n" | "-I");
            WRAPPERS.contains(&word)
                || is_option
                || word.contains('=')
                || word.starts_with(|c: char| c.is_ascii_digit())
        };
        let Some(at) = (0..words.len()).find(|at| !is_prefix(at)) else { return Self::default() };
        let name = if words[at].contains('$') { "$" } else { words[at] };
        let has = |list: &[&str]| words.iter().any(|word| list.contains(word));

        // A shell may be started by anything, as in `docker exec box sh -c`.
        let shell = words.iter().position(|word| SHELLS.contains(word)).filter(|_| !matches!(name, "echo" | "printf"));
        let interpreter = shell.or(INTERPRETERS.contains(&name).then_some(at));
        let (inline, from_input) = interpreter
            .map_or((false, false), |at| code_source(&words[at + 1..], if shell.is_some() { "c" } else { "ce" }));
        let by_flag = WITH_COMMAND_FLAG.contains(&name) && has(&["-c", "-ec", "-lc", "--command"]);
        let compares = has(&["[[", "]]"]) && has(&COMPARISONS);
        let runs_shell = shell.is_some() || by_flag || SHELL_EVALUATORS.contains(&name);
        let runs_arguments =
            inline || by_flag || compares || SHELL_EVALUATORS.contains(&name) || OTHER_EVALUATORS.contains(&name);
        Self { name, runs_arguments, runs_input: from_input || name == "ssh", runs_shell }
    }
}

/// Tells whether an interpreter takes its code from an argument, or from its input, rather than a file.
fn code_source(arguments: &[&str], inline_flags: &str) -> (bool, bool) {
    let mut arguments = arguments.iter();
    while let Some(word) = arguments.next() {
        match word.strip_prefix(['-', '+']) {
            None => return (false, false),
            Some(flags) if flags.starts_with('-') => {}
            Some(flags) if flags.contains(|flag| inline_flags.contains(flag)) => return (true, false),
            Some(flags) if flags.is_empty() || flags.contains('s') => break,
            Some(flags) if flags.ends_with(['o', 'O']) => {
                arguments.next();
            }
            Some(_) => {}
        }
    }
    (false, true)
}
