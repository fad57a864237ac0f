//! Taking over releases that the real Helm 3 and 4 have made, storing releases for them, and giving objects back.

mod fixture;
mod going_back;
mod storing;
mod taking_over;
