//! Prints how long a throwaway server takes to start and answer, for `cargo xtask compare`.

use std::time::Instant;

use kerolox::Ephemeral;
use kerolox_client::Client;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let started = Instant::now();
    let server = Ephemeral::start()?;
    let client = Client::connect(server.name_server().to_string()).await?;
    client.admin().create_topic("first", 1).await?;
    println!(r#"{{"milliseconds":{}}}"#, started.elapsed().as_secs_f64() * 1e3);
    Ok(())
}
