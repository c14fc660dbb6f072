// An edge program, as _fusion/engines/native.py encodes it: steps on float32 tiles of edges x width.
#pragma once

#include <cstdint>

namespace gnnreduce {

// In the order of OPCODES in _fusion/engines/native.py.
// clang-format off
enum class Opcode : int64_t {
  kConstant, kNumber, kShared, kEdge, kNode, kWinner, kNoise,
  kCopy, kRepeat, kFold, kPeak, kTranspose, kLinear,
  kKeep, kSend, kSumAll, kOuter, kSum, kWideSum, kFirstMin, kFirstMax, kEvenMin, kEvenMax,
  kAdd, kSub, kMul, kDiv, kLt, kLe, kEq, kGate, kWhere,
  kAbs, kSqrt, kExp, kExpm1, kLog, kLog1p, kTanh, kSigmoid, kSoftplus, kErf, kSin, kCos,
};
// clang-format on

struct Step {
  Opcode op;
  int64_t width;
  int64_t out, in[3];    // places in a thread's tiles, or for a result in its own buffer
  int64_t tensor, side;  // places in `addresses`
  int64_t n[5];          // each step's own numbers
};

// Edges go in their own order, a round at a time: `parts` stretches of `part_edges`. The threads
// run the stretches, and then share out the nodes and fold in what the round sent to them. Sums
// over all edges are kept for each part. So no result depends on the number of threads.
struct ProgramJob {
  const Step* steps;  // those for each thread, those for each tile, and those for each round
  int64_t first_of_tile, first_of_round, count;
  int64_t tile_edges, part_edges, parts;
  int64_t tile_floats, sent_width, total_floats;
  int64_t edges;
  const uintptr_t* addresses;  // of contiguous tensors, and of checked int32 ids
  float* totals;               // parts x total_floats zeros
};

}  // namespace gnnreduce
