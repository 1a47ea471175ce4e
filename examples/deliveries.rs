//! Plans routes for a spreadsheet of stops, and shows how the cost falls: `cargo run --release --example deliveries`

use std::time::Duration;

use lsolve::{Instance, Options};

fn main() -> lsolve::Result<()> {
    let instance = Instance::read_stops(concat!(env!("CARGO_MANIFEST_DIR"), "/datasets/stops.csv"), 50.0)?;
    let options = Options::default()
        .time_limit(Duration::from_millis(200))
        .progress(|progress| eprint!("\r{:3.0}%: {:.0}", 100.0 * progress.share, progress.cost));
    let solution = lsolve::solve(&instance, &options)?;
    println!("\ncost {:.0}, from {:.0}", solution.cost(), solution.initial_cost());
    for (number, route) in (1..).zip(solution.routes()) {
        println!("route {number}: {route:?}");
    }
    Ok(())
}
