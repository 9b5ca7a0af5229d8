//! A typed service and its client: `cargo run --example greeter`.

use kerolox_remoting::{Client, RequestCode, Router, Server, payload};

payload! {
    struct Greet {
        "name" => name: String,
    }
    request [RequestCode(7001)] -> Greeting;

    struct Greeting {
        "text" => text: String,
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let router =
        Router::new().on(|Greet { name }, _| Ok(Greeting { text: format!("Hello, {name}!") }));
    let server = Server::default();
    let address = server.listen("127.0.0.1:0", router)?;

    let greeter = Client::new().peer(address);
    let greeting = greeter.call(&Greet { name: "world".into() }).await?;
    println!("{}", greeting.text);
    Ok(())
}
