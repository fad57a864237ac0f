//! Several `hubcap run` processes on one hub cluster.

mod failover;
mod metrics;
mod namespaces;
mod replica;
mod scope;
mod sealing_key;
mod shards;
