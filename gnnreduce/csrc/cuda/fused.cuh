// What the kernels that _fusion/engines/generated.py writes are made of.
//
// A team of threads takes one row, and its edges in order, so nothing is added atomically. Each
// value of the program is spread over the team's registers: a thread has every kTeam-th column.
#pragma once

#include "device.cuh"
// This one needs the first.
#include "../attention.h"

// `room` is the team's own row of shared memory.
#define BEGIN_TEAM(team, widest)                                             \
  constexpr int kTeam = team;                                                \
  __shared__ float rooms[GNNREDUCE_BLOCK_THREADS / kTeam * widest];          \
  [[maybe_unused]] float* const room = rooms + threadIdx.x / kTeam * widest; \
  const int lane = threadIdx.x % kTeam;                                      \
  const int64 row = thread / kTeam;                                          \
  bool is_edge;                                                              \
  int64 e;

// A team whose row has ended keeps in step with its warp, on edge 0, and writes nothing.
#define FOR_EDGES                                     \
  for (int64 at = indptr[row], end = indptr[row + 1]; \
       is_edge = at < end, e = is_edge ? order.get(at) : 0, anywhere_in_warp(is_edge); ++at)

#define SHARE(width) (width + kTeam - 1) / kTeam
#define COLUMNS(width) \
  _Pragma("unroll") for (int k = 0, c = lane; k < SHARE(width); ++k, c += kTeam) if (c < width)

template <int kTimes, int kStride>
GNNREDUCE_INLINE float fold(const float* from) {
  float totals[4] = {};
#pragma unroll 4
  for (int time = 0; time < kTimes; ++time) totals[time % 4] += from[time * kStride];
  return (totals[0] + totals[1]) + (totals[2] + totals[3]);
}

// As `fold`, for the largest. A NaN wins.
template <int kTimes, int kStride>
GNNREDUCE_INLINE float peak(const float* from) {
  float best = from[0];
  for (int time = 1; time < kTimes; ++time) {
    if (!(from[time * kStride] <= best) && best == best) best = from[time * kStride];
  }
  return best;
}

// The first of equal values wins, and so does the first NaN.
template <bool kLargest>
GNNREDUCE_INLINE void contest(float& best, int& winner, float value, int64 edge) {
  const bool stays = winner >= 0 && ((kLargest ? value <= best : value >= best) || best != best);
  if (!stays) best = value, winner = int(edge);
}
