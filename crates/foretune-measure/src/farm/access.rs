//! From what the user gave to a server's address, the credentials for it, and the way that it proves who it is.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::PathBuf;
use std::sync::Arc;

use async_nats::ServerAddr;

use super::FarmError;
use super::credentials::{CREDENTIALS_FILE, Credentials, CredentialsFile, SecretPaths, farm_folder};

/// What the user gave. The credentials are the first of these that is there: `credentials_file`, `user` with
/// `password`, `token`, and the file that `foretune farm serve` writes.
///
/// It has no `Debug`, so that it cannot be logged.
#[derive(Clone, Default)]
pub struct Access {
    /// With none, the address and the credentials both come from a file.
    pub url: Option<String>,
    pub token: Option<String>,
    pub user: Option<String>,
    pub password: Option<String>,
    /// A file that `foretune farm serve` wrote, or a `.creds` file of NATS.
    pub credentials_file: Option<PathBuf>,
    /// The certificate of a private authority that signed the server's.
    pub authority_file: Option<PathBuf>,
}

/// A server, and all that it takes to join it. No file is read after this is made, so a worker can hide them all.
#[derive(Clone)]
pub struct Endpoint {
    /// Its host and port.
    pub(super) server: String,
    pub(super) credentials: Credentials,
    pub(super) identity: Identity,
    pub(super) secret_paths: SecretPaths,
}

/// How a server proves that it is the one that was meant.
#[derive(Clone)]
pub(super) enum Identity {
    /// It has the certificate that came with the credentials in this file.
    Pinned { certificate: Certificates, file: PathBuf },
    /// Its certificate is signed by this authority, or else by one that the system trusts.
    Signed(Option<Certificates>),
    /// It is on this machine, where this user or root holds the port.
    LocalUser { port: u16 },
}

/// PEM text in an anonymous file. The NATS client takes certificates by path, and reads them at each connection.
#[derive(Clone)]
pub(super) struct Certificates(Arc<File>);

impl Certificates {
    fn new(pem: &[u8]) -> io::Result<Self> {
        // SAFETY: the name ends in a NUL.
        let descriptor = unsafe { libc::memfd_create(c"certificates".as_ptr(), libc::MFD_CLOEXEC) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        let mut file = unsafe { File::from_raw_fd(descriptor) };
        file.write_all(pem).map(|()| Self(file.into()))
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}

/// By its name alone, since what a name resolves to may change between a check and a connection.
fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn parse_address(text: &str) -> Result<ServerAddr, FarmError> {
    if text.contains('@') {
        return Err(FarmError::SecretInAddress);
    }
    let address: ServerAddr = text.trim().parse().map_err(|_| FarmError::Address)?;
    let url = address.clone().into_inner();
    let has_more = url.path().len() > 1 || url.query().or(url.fragment()).is_some();
    if address.host().is_empty() || address.is_websocket() || has_more { Err(FarmError::Address) } else { Ok(address) }
}

fn host_and_port(address: &ServerAddr) -> String {
    format!("{}:{}", address.clone().into_inner().host_str().unwrap_or_default(), address.port())
}

impl Access {
    /// Reads the files that it names. It contacts no server.
    pub fn resolve(&self) -> Result<Endpoint, FarmError> {
        let address = self.url.as_deref().map(parse_address).transpose()?;
        let secret_paths = SecretPaths::with(self.credentials_file.as_deref());
        if let (Some(address), None) = (&address, &self.credentials_file)
            && let Some(credentials) = self.direct_credentials()?
        {
            return self.endpoint(address, credentials, secret_paths);
        }
        let default_file = || Some(farm_folder()?.join(CREDENTIALS_FILE)).filter(|file| file.exists());
        let file = self.credentials_file.clone().or_else(default_file).ok_or(FarmError::NoCredentials)?;
        match CredentialsFile::read(&file)? {
            CredentialsFile::Nats(credentials) => {
                self.endpoint(&address.ok_or(FarmError::NoAddress(file))?, credentials, secret_paths)
            }
            CredentialsFile::Farm(farm) => {
                let address = address.map_or_else(|| parse_address(&farm.url), Ok)?;
                let certificate = Certificates::new(farm.certificate.as_bytes())
                    .map_err(|cause| FarmError::File { path: file.clone(), cause })?;
                Ok(Endpoint {
                    server: host_and_port(&address),
                    credentials: Credentials::Token(farm.token),
                    identity: Identity::Pinned { certificate, file },
                    secret_paths,
                })
            }
        }
    }

    fn direct_credentials(&self) -> Result<Option<Credentials>, FarmError> {
        match self.clone() {
            Self { user: Some(user), password: Some(password), .. } => {
                Ok(Some(Credentials::Password { user, password }))
            }
            Self { token: Some(token), .. } => Ok(Some(Credentials::Token(token))),
            Self { user: None, password: None, .. } => Ok(None),
            _ => Err(FarmError::IncompleteLogin),
        }
    }

    /// This is for a server that the user has set up.
    fn endpoint(
        &self,
        address: &ServerAddr,
        credentials: Credentials,
        secret_paths: SecretPaths,
    ) -> Result<Endpoint, FarmError> {
        let identity = match &self.authority_file {
            Some(path) => {
                let authority = fs::read(path).and_then(|pem| Certificates::new(&pem));
                Identity::Signed(Some(authority.map_err(|cause| FarmError::File { path: path.clone(), cause })?))
            }
            None if is_loopback(address.host()) && !address.tls_required() => {
                Identity::LocalUser { port: address.port() }
            }
            None => Identity::Signed(None),
        };
        Ok(Endpoint { server: host_and_port(address), credentials, identity, secret_paths })
    }
}

#[cfg(test)]
mod tests {
    use super::is_loopback;

    #[test]
    fn only_this_machine_counts_as_loopback() {
        assert!(["localhost", "LOCALHOST", "127.0.0.1", "127.8.0.3", "::1"].into_iter().all(is_loopback));
        assert!(
            !["0.0.0.0", "::", "10.0.0.1", "localhost.example", "127.0.0.1.example", ""].into_iter().any(is_loopback)
        );
    }
}
