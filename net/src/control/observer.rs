use super::board::Departure;
use crate::status::Visitor;

/// Follows how the ranks are doing. The control thread calls it, so it must neither block nor use the mesh.
pub trait Observer: Send + Sync + 'static {
    /// Something has changed about `rank`, which may be this one. Its bulletin is empty until it has posted one.
    fn news(&self, rank: usize, departure: Option<Departure>, bulletin: &[u8]);
    /// From a rank that is linked to this one.
    fn whisper(&self, body: &[u8]);
    /// The short answer to a peer's [`question`](crate::Mesh::question).
    fn answer(&self, peer: usize, question: &[u8]) -> Vec<u8>;
    /// A program of this user wants to know how the communicator is doing.
    fn visit(&self, visitor: Visitor);
    /// This rank's bulletin, as it leaves or its process exits.
    fn last_words(&self) -> Vec<u8>;
}
