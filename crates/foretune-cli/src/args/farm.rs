//! The options of `foretune farm`.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::Subcommand;

#[derive(Subcommand)]
pub enum FarmCommand {
    /// Run nats-server with TLS and credentials, which are made the first time
    Serve {
        /// The address to listen on; 0.0.0.0 lets other machines join
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
        listen: IpAddr,
        /// The port to listen on; 0 takes a free one
        #[arg(long, default_value_t = 4222)]
        port: u16,
        /// The name or address by which clients reach it [default: that of --listen, or for 0.0.0.0 this machine's name]
        #[arg(long, value_name = "HOST", value_parser = host)]
        advertise: Option<String>,
        /// Where it keeps jobs and inputs [default: foretune/farm-store in your cache directory]
        #[arg(long, value_name = "DIR")]
        store: Option<PathBuf>,
    },
}

fn host(text: &str) -> Result<String, &'static str> {
    let is_name =
        !text.is_empty() && text.chars().all(|letter| letter.is_ascii_alphanumeric() || ".-_".contains(letter));
    if is_name || text.parse::<IpAddr>().is_ok() {
        Ok(text.to_owned())
    } else {
        Err("give only a host name or an IP address, with no scheme or port")
    }
}
