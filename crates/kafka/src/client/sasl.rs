//! The messages of SASL PLAIN and SCRAM (RFC 5802).

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use openssl::error::ErrorStack;
use openssl::hash::{MessageDigest, hash};
use openssl::pkey::PKey;
use openssl::sign::Signer;

/// The least that Kafka accepts, and a bound on the work that a broker can ask for.
pub(crate) const MIN_ITERATIONS: usize = 4096;
const MAX_ITERATIONS: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}

pub(crate) struct Login {
    pub mechanism: Mechanism,
    pub username: String,
    pub password: String,
}

impl Mechanism {
    pub const BY_NAME: [(&str, Self); 3] = [
        ("PLAIN", Self::Plain),
        ("SCRAM-SHA-256", Self::ScramSha256),
        ("SCRAM-SHA-512", Self::ScramSha512),
    ];

    pub fn name(self) -> &'static str {
        Self::BY_NAME[self as usize].0
    }

    fn digest(self) -> MessageDigest {
        if self == Self::ScramSha256 { MessageDigest::sha256() } else { MessageDigest::sha512() }
    }

    pub fn salted_password(self, password: &str, salt: &[u8], iterations: usize) -> Vec<u8> {
        let mut salted = vec![0; self.digest().size()];
        openssl::pkcs5::pbkdf2_hmac(
            password.as_bytes(),
            salt,
            iterations,
            self.digest(),
            &mut salted,
        )
        .expect("OpenSSL has PBKDF2 with SHA-2");
        salted
    }

    fn hmac(self, key: &[u8], text: &str) -> Result<Vec<u8>, ErrorStack> {
        let key = PKey::hmac(key)?;
        Signer::new(self.digest(), &key)?.sign_oneshot_to_vec(text.as_bytes())
    }
}

/// 192 random bits, as letters, digits, `-` and `_`.
pub(crate) fn random_text() -> String {
    let mut bytes = [0; 24];
    openssl::rand::rand_bytes(&mut bytes).expect("the system has randomness");
    base64::prelude::BASE64_URL_SAFE.encode(bytes)
}

impl Login {
    pub fn first_message(&self, nonce: &str) -> String {
        match self.mechanism {
            Mechanism::Plain => format!("\0{}\0{}", self.username, self.password),
            _ => format!("n,,{}", self.bare_first(nonce)),
        }
    }

    /// The answer to a SCRAM challenge, and the reply that proves that the broker knows the user.
    pub fn answer(&self, nonce: &str, challenge: &str) -> Option<(String, String)> {
        let field = |name| challenge.split(',').find_map(|field| field.strip_prefix(name));
        let both_nonces = field("r=").filter(|both| both.starts_with(nonce))?;
        let salt = BASE64.decode(field("s=")?).ok()?;
        let iterations = field("i=")?.parse().ok();
        let iterations = iterations.filter(|n| (MIN_ITERATIONS..=MAX_ITERATIONS).contains(n))?;

        let scram = self.mechanism;
        let salted = scram.salted_password(&self.password, &salt, iterations);
        let unproven = format!("c=biws,r={both_nonces}");
        let transcript = format!("{},{challenge},{unproven}", self.bare_first(nonce));
        let key = scram.hmac(&salted, "Client Key").ok()?;
        let signature = scram.hmac(&hash(scram.digest(), &key).ok()?, &transcript).ok()?;
        let proof: Vec<u8> = key.iter().zip(signature).map(|(a, b)| a ^ b).collect();
        let theirs = scram.hmac(&scram.hmac(&salted, "Server Key").ok()?, &transcript).ok()?;
        Some((
            format!("{unproven},p={}", BASE64.encode(proof)),
            format!("v={}", BASE64.encode(theirs)),
        ))
    }

    fn bare_first(&self, nonce: &str) -> String {
        format!("n={},r={nonce}", self.username.replace('=', "=3D").replace(',', "=2C"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_that_weakens_the_proof_gets_no_answer() {
        let (username, password) = ("me".into(), "secret".into());
        let login = Login { mechanism: Mechanism::ScramSha256, username, password };
        assert!(login.answer("ours", "r=ourstheirs,s=c2FsdA==,i=4096").is_some());
        for challenge in ["r=other,s=c2FsdA==,i=4096", "r=ours2,s=c2FsdA==,i=1", "r=ours2", ""] {
            assert_eq!(login.answer("ours", challenge), None, "{challenge}");
        }
    }
}
