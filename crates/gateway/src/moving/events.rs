//! A tenant's event classes on an exclusive pool, where they are a setting of its servers.

use cotenant_pools::{Client, Error};
use cotenant_resp::{Commands, Frames};
use cotenant_tenancy::config::Endpoint;

use crate::messaging::EventClasses;

const SETTING: &str = "notify-keyspace-events";
/// Classes that Redis 6.2 refuses.
const LATER_CLASSES: [char; 4] = ['a', 'n', 'o', 'c'];

/// There are none if the server does not tell.
pub(super) async fn read_classes(client: &mut Client) -> Result<EventClasses, Error> {
    let layout = client.pool.layout().await?;
    Ok(classes_in(&letters_on(client, layout.primary(0)).await?))
}

/// Other applications may need what is set already, so that stays. False if a server refuses.
pub(super) async fn add_classes(client: &mut Client, wanted: EventClasses) -> Result<bool, Error> {
    let mut is_done = true;
    for primary in client.pool.layout().await?.primaries() {
        let present = letters_on(client, primary).await?;
        if classes_in(&present).union(wanted) != classes_in(&present) {
            let (all, older) = (wanted.to_string(), wanted.to_string().replace(LATER_CLASSES, ""));
            let set = |letters| format!("{present}{letters}");
            let sets = Commands::one(&["CONFIG", "SET", SETTING, &set(older)]).and(&[
                "CONFIG",
                "SET",
                SETTING,
                &set(all),
            ]);
            is_done &= client.call_on(primary, &sets).await?.starts_with(b"+");
        }
    }
    Ok(is_done)
}

async fn letters_on(client: &mut Client, server: &Endpoint) -> Result<String, Error> {
    let reply = client.call_on(server, &Commands::one(&["CONFIG", "GET", SETTING])).await?;
    let letters = Frames::new(&reply).next().and_then(|setting| setting.item(1)?.text());
    Ok(letters.unwrap_or_default().into())
}

fn classes_in(letters: &str) -> EventClasses {
    let known = letters.bytes().filter_map(|letter| EventClasses::parse(&[letter]));
    known.fold(EventClasses::default(), EventClasses::union)
}
