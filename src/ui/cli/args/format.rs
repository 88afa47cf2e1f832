//! The flag that chooses between text and JSON.

#[derive(clap::Args)]
pub struct FormatArgs {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}
