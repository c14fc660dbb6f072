// An edge program, as _fusion/engines/encoding.py encodes it: steps on tiles of edges x width.
#pragma once

#include <cstdint>

namespace gnnreduce {

// In the order of OPCODES in _fusion/engines/encoding.py.
// clang-format off
enum class Opcode : int64_t {
  // The steps of a tile. A chain is followed by its n[0] links.
  kChain, kCopy, kPrefetch, kWinner, kNoise, kRepeat, kFold, kPeak, kTranspose, kLinear,
  kSortedSum, kSumAll, kMoments, kOuter,
  // Those of a round, on what its tiles have sent.
  kSum, kWideSum, kFirstMin, kFirstMax, kEvenMin, kEvenMax,
  // The links of a chain. Each changes one value, which stays in registers.
  kLoad, kStore, kAdd, kSub, kMul, kDiv, kLt, kLe, kEq, kGate, kWhere,
  kSubFrom, kDivInto, kGt, kGe, kGateBy,
  kAbs, kSqrt, kExp, kExpm1, kLog, kLog1p, kTanh, kSigmoid, kSoftplus, kErf, kSin, kCos, kRound,
};
// clang-format on

// Where the rows of a value are, for the edges of one tile.
struct Operand {
  enum Space : int64_t {
    kTile,       // in the thread's own tiles
    kTemporary,  // there too, but only for the part of a row that a chain is at
    kTensor,     // a row for each edge, or with no stride one for all
    kTable,      // a row for each node of `side`
    kSent,       // a row for each edge of the round, from column `address` of what is sent
  };
  Space space;
  int64_t address, side;  // places in `addresses`
  int64_t offset, stride;
  int64_t is_scalar;  // One number stands for its whole row.
};

struct Step {
  Opcode op;
  int64_t width;
  Operand out, in[2];
  int64_t n[6];  // each step's own numbers
};

// A weight, which is packed once for all threads.
struct Weight {
  int64_t address, depth, columns, row_stride, column_stride, is_bfloat16;
};

// Edges go in their own order, in tasks of `task_edges`. The threads run a round of tasks, and then
// share out the nodes and fold in what the round has sent to them. Task t adds to part t % parts of
// the sums over all edges. So no result depends on the number of threads.
struct ProgramJob {
  bool is_double;
  const Step* steps;  // those for each tile, and then those for each round
  int64_t first_of_round, count;
  int64_t tile_edges, task_edges, parts;
  int64_t tile_numbers, sent_width, spilled_width, total_numbers;
  int64_t edges, cost;  // The cost is that of one edge.
  const Weight* weights;
  int64_t weight_count;
  const uintptr_t* addresses;  // of contiguous tensors, and of checked int32 ids
};

}  // namespace gnnreduce
