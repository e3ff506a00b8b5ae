// The fold loop for latency and for odd shapes: 8-byte words, which may be LL packets, misaligned or cut short.
#pragma once

#include "element.h"
#include "fault.h"
#include "hunk.h"
#include "packet.h"

namespace anyccl {

template <class Piece>
ANYCCL_INLINE u64 loadPieces(Address address, u32 bytes) {
  u64 word = 0;
  ANYCCL_UNROLL
  for (u32 at = 0; at < 8; at += sizeof(Piece)) {
    if (at < bytes) word |= u64(loadRelaxed<Piece>(address + at)) << 8 * at;
  }
  return word;
}

template <class Piece>
ANYCCL_INLINE void storePieces(Address address, u32 bytes, u64 word) {
  ANYCCL_NO_UNROLL
  for (u32 at = 0; at < bytes; at += sizeof(Piece)) storeRelaxed<Piece>(address + at, Piece(word >> 8 * at));
}

// Both move 1 to 8 bytes, in the widest pieces that address and length allow.
ANYCCL_INLINE u64 loadWord(Address address, u32 bytes) {
  const u32 grain = u32(address) | bytes;
  if (grain % 8 == 0) return loadRelaxed<u64>(address);
  if (grain % 4 == 0) return loadPieces<u32>(address, bytes);
  if (grain % 2 == 0) return loadPieces<u16>(address, bytes);
  return loadPieces<u8>(address, bytes);
}

ANYCCL_INLINE void storeWord(Address address, u32 bytes, u64 word) {
  const u32 grain = u32(address) | bytes;
  if (grain % 8 == 0) return storeRelaxed<u64>(address, word);
  if (grain % 4 == 0) return storePieces<u32>(address, bytes, word);
  if (grain % 2 == 0) return storePieces<u16>(address, bytes, word);
  storePieces<u8>(address, bytes, word);
}

// A read in two halves, so that several can be in flight.
class WordRead {
 public:
  ANYCCL_INLINE void begin(u32 operand, u32 offset, u32 end) {
    const Block& b = block();
    if (b.is_packet[operand]) {
      raw_ = loadPack(b.address[operand], 2 * offset);
    } else {
      raw_.low = loadWord(b.address[operand] + offset, smaller(end - offset, 8u));
    }
  }

  // False after a fault.
  ANYCCL_INLINE bool complete(u32 operand, u32 offset, u64& word) const {
    Block& b = block();
    word = raw_.low;
    if (!b.is_packet[operand]) return true;
    Pack packet = raw_;  // Polling into the member would keep every read on the stack.
    for (Patience patience; !hasArrived(packet, b.message[operand]);
         packet = loadPack(b.address[operand], 2 * offset)) {
      if (u32 fault = patience.spend(b.peer[operand])) {
        b.fault_in_fold = fault;
        return false;
      }
    }
    word = fromPacket(packet);
    return true;
  }

 private:
  Pack raw_ = {};
};

ANYCCL_INLINE void writeWord(Job job, u32 first_operand, u32 offset, u32 end, u64 word) {
  const Block& b = block();
  ANYCCL_NO_UNROLL
  for (u32 d = 0; d < job.destinations; d++) {
    const u32 operand = first_operand + job.sources + d;
    if (b.is_packet[operand]) {
      storePack(b.address[operand], 2 * offset, toPacket(word, b.message[operand]));
    } else {
      storeWord(b.address[operand] + offset, smaller(end - offset, 8u), word);
    }
  }
}

constexpr u32 kWordsInFlight = 4;

// With `tails_only`, skips what `foldPacks` has done.
template <class H, class Visit>
ANYCCL_INLINE void forEachWordHunk(Job job, bool tails_only, Visit visit) {
  if (tails_only) job.longest = 1;
  forEachHunk<H>(job, [&](H hunk) {
    if (tails_only) hunk.start = hunk.end & ~15u;
    return visit(hunk);
  });
}

// One source: several of its words are in flight.
ANYCCL_OUTLINED void moveWords(PackedJob packed, bool tails_only) {
  const Job job = unpack(packed);
  using H = Hunk<8, kWordsInFlight>;
  forEachWordHunk<H>(job, tails_only, [&](H hunk) {
    WordRead reads[kWordsInFlight];
    ANYCCL_UNROLL
    for (u32 w = 0; w < kWordsInFlight; w++) {
      if (hunk.has(w)) reads[w].begin(hunk.first_operand, hunk.offset(w), hunk.end);
    }
    ANYCCL_UNROLL
    for (u32 w = 0; w < kWordsInFlight; w++) {
      if (!hunk.has(w)) break;
      u64 word;
      if (!reads[w].complete(hunk.first_operand, hunk.offset(w), word)) return false;
      writeWord(job, hunk.first_operand, hunk.offset(w), hunk.end, word);
    }
    return true;
  });
}

// Several sources: the same word of several is in flight.
template <class T>
ANYCCL_OUTLINED void foldWords(PackedJob packed, bool tails_only) {
  const Job job = unpack(packed);
  using H = Hunk<8, 1>;
  forEachWordHunk<H>(job, tails_only, [&](H hunk) {
    if (!hunk.has(0)) return true;
    const u32 offset = hunk.offset(0);
    Accumulator<T, 1> total;
    u64 word[1];
    ANYCCL_NO_UNROLL
    for (u32 first = 0; first < job.sources; first += kWordsInFlight) {
      WordRead reads[kWordsInFlight];
      ANYCCL_UNROLL
      for (u32 s = 0; s < kWordsInFlight; s++) {
        if (first + s < job.sources) reads[s].begin(hunk.first_operand + first + s, offset, hunk.end);
      }
      ANYCCL_UNROLL
      for (u32 s = 0; s < kWordsInFlight; s++) {
        if (first + s >= job.sources) break;
        if (!reads[s].complete(hunk.first_operand + first + s, offset, word[0])) return false;
        if (first + s == 0) {
          total.start(word);
        } else {
          total.fold(job.reduction, word);
        }
      }
    }
    total.finish(word);
    writeWord(job, hunk.first_operand, offset, hunk.end, word[0]);
    return true;
  });
}

}  // namespace anyccl
