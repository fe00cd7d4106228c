//! The dashboard in Chromium, `top`, alerts and scheduled scans, on gateways run as processes.
//!
//! With `SCREENSHOTS=DIR`, every page that is checked is also saved there.

mod alerts;
mod browser;
mod http;
mod pages;
mod rules;
mod site;
mod story;
