//! The flags with which an admin lets a run pass a gate.

#[derive(clap::Args)]
pub struct FreezeOverrideArgs {
    /// For admins: let this run deploy during a freeze; approvals still apply
    #[arg(long, value_name = "REASON")]
    pub override_freeze: Option<String>,
}

#[derive(clap::Args)]
pub struct GateOverrideArgs {
    #[command(flatten)]
    pub freeze: FreezeOverrideArgs,
    /// For admins: promote without waiting for the soak time
    #[arg(long, value_name = "REASON")]
    pub skip_soak: Option<String>,
}
