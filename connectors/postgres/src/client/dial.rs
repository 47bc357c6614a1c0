//! From a host to a byte stream, encrypted if asked for.

use std::io;

use bytes::BytesMut;
use futures_util::FutureExt;
use postgres_protocol::message::frontend;
use rowcall_change::Problem;
use rowcall_common::{
    stream::{self, Duplex},
    tls,
};
use rustls::pki_types::ServerName;
use socket2::{SockRef, Socket};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UnixStream},
};

use super::Failure;
use crate::conninfo::{ConnInfo, Host, SslMode};

/// The byte stream of one connection. It says goodbye when dropped, which keeps the server's log quiet.
pub struct Transport(pub Box<dyn Duplex>);

impl Drop for Transport {
    fn drop(&mut self) {
        let mut goodbye = BytesMut::new();
        frontend::terminate(&mut goodbye);
        let _ = self.0.write_all(&goodbye).now_or_never();
    }
}

pub struct Dialed {
    pub transport: Transport,
    /// A second handle, since TLS hides the first. `None` for a Unix socket.
    pub tcp: Option<Socket>,
    /// What SCRAM can bind to.
    pub end_point: Option<Vec<u8>>,
}

impl Dialed {
    fn plain(stream: impl Duplex + 'static, tcp: Option<Socket>) -> Self {
        Self { transport: Transport(Box::new(stream)), tcp, end_point: None }
    }
}

/// The host with each of its addresses, or as it is if it needs no look-up.
pub async fn resolve(host: &Host) -> io::Result<Vec<Host>> {
    if host.address.is_some() || host.socket_path().is_some() {
        return Ok(vec![host.clone()]);
    }
    let addresses = tokio::net::lookup_host((host.name.as_str(), host.port)).await?;
    Ok(addresses.map(|address| Host { address: Some(address.ip()), ..host.clone() }).collect())
}

/// `host` has been resolved.
pub async fn dial(info: &ConnInfo, host: &Host, encrypt: bool) -> Result<Dialed, Failure> {
    let Some(address) = host.address else {
        let stream = UnixStream::connect(host.socket_path().unwrap_or_default()).await?;
        return Ok(Dialed::plain(stream, None));
    };
    let mut stream = TcpStream::connect((address, host.port)).await?;
    stream.set_nodelay(true)?;
    if let Some(keepalive) = &info.keepalive {
        SockRef::from(&stream).set_tcp_keepalive(keepalive)?;
    }
    #[cfg(target_os = "linux")]
    SockRef::from(&stream).set_tcp_user_timeout(info.tcp_user_timeout)?;
    let tcp = Some(SockRef::from(&stream).try_clone()?);

    if encrypt && (info.tls.direct || offers_tls(&mut stream, host).await?) {
        handshake(info, host, stream, tcp).await
    } else if info.tls.mode >= SslMode::Require {
        Err(Problem::new(format!("{host} does not offer TLS"), "turn on ssl on the server, or lower sslmode")
            .into())
    } else {
        Ok(Dialed::plain(stream, tcp))
    }
}

async fn offers_tls(stream: &mut TcpStream, host: &Host) -> Result<bool, Failure> {
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    stream.write_all(&request).await?;
    // Exactly one byte, so that nothing sent in the clear can pass for encrypted.
    match stream.read_u8().await? {
        b'S' => Ok(true),
        b'N' => Ok(false),
        _ => Err(Failure::unavailable(format!("{host} does not answer as Postgres does"))),
    }
}

async fn handshake(
    info: &ConnInfo,
    host: &Host,
    stream: TcpStream,
    tcp: Option<Socket>,
) -> Result<Dialed, Failure> {
    let name = ServerName::try_from(host.name.clone()).unwrap_or(stream.peer_addr()?.ip().into());
    let mut config = tls::config(&tls::Options {
        roots: info.tls.roots.as_ref(),
        check_name: info.tls.mode == SslMode::VerifyFull,
        revocations: info.tls.revocations.as_deref(),
        identity: info.tls.identity.as_ref(),
        only_tls13: info.tls.only_tls13,
        names: ["sslrootcert", "sslcrl", "sslcert", "sslkey"],
    })?;
    config.enable_sni = info.tls.sni;
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    let stream = stream::encrypt::<_, Failure>(stream, config, (host, name), "sslrootcert").await?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let end_point = certificate.and_then(|certificate| tls::end_point(certificate));
    Ok(Dialed { transport: Transport(Box::new(stream)), tcp, end_point })
}
