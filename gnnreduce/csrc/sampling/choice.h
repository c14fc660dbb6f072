// Which of a node's incoming edges may be drawn, and the draw.
#pragma once

#include <cmath>
#include <numeric>

#include "random.h"
#include "sampler.h"

namespace gnnreduce {

// A thread's memory for drawing.
struct alignas(128) DrawingRoom {
  std::vector<uint64_t> taken;
  std::vector<double> sums;
};

// One hop along one relation. Times are compared as a `Time`.
template <class Time>
class Choice {
 public:
  Choice(const SampleJob& job, const Relation& relation, int64_t fanout)
      : job_(job),
        relation_(relation),
        now_(job.group_time[relation.time.is_floating]),
        fanout_(fanout) {}

  Span allowed(int64_t node, int64_t group) const {
    Span span = relation_.edges.span(node);
    if (!relation_.time.data) return span;
    if (!read_flag(relation_.is_in_order + node)) {
      for (int64_t at = span.start; at < span.start + span.degree; ++at) {
        if (!(time(std::max(at - 1, span.start)) <= time(at))) refuse_times(node);
      }
      set_flag(relation_.is_in_order + node, 1);
    }
    const Time now = now_.get<Time>(group);
    const int64_t past =
        count_leading(span.degree, [&](int64_t i) { return time(span.start + i) <= now; });
    const int64_t kept = job_.latest && fanout_ >= 0 ? std::min(past, fanout_) : past;
    return {span.start + past - kept, kept};
  }

  // How many edges a draw from `span` gives. None has weight 0, unless all are asked for.
  int64_t count(Span span) const {
    if (fanout_ < 0) return span.degree;
    int64_t usable = span.degree;
    if (relation_.weight.data) {
      double total = 0;
      for (int64_t at = span.start; at < span.start + span.degree; ++at) {
        const double weight = relation_.weight.get<double>(at);
        if (!(weight >= 0) || !std::isfinite(total += weight)) refuse_weight(weight);
        usable -= weight == 0;
      }
    }
    return job_.replace && usable ? fanout_ : std::min(usable, fanout_);
  }

  // Writes the positions of `count` edges.
  void draw(Random random, Span span, int64_t count, DrawingRoom& room, int64_t* out) const {
    if (fanout_ < 0 || (count == span.degree && !job_.replace)) {
      return std::iota(out, out + count, span.start);
    }
    const size_t degree = span.degree;
    if (room.taken.size() <= degree / 64) room.taken.resize(degree / 64 + 1);
    if (relation_.weight.data) {
      if (room.sums.size() < degree) room.sums.resize(degree);
      const auto weight = [&](int64_t i) { return relation_.weight.get<double>(span.start + i); };
      uint64_t* const taken = job_.replace ? nullptr : room.taken.data();
      draw_weighted(random, degree, weight, count, room.sums.data(), taken, out);
    } else if (job_.replace) {
      std::generate_n(out, count, [&] { return random.below(degree); });
    } else {
      draw_distinct(random, degree, count, room.taken.data(), out);
    }
    for (int64_t i = 0; i < count; ++i) out[i] += span.start;
  }

  // A row's order is checked once, and its times may have been written to since.
  void check_past(const int64_t* positions, int64_t count, int64_t node, int64_t group) const {
    const Time now = now_.get<Time>(group);
    for (int64_t i = 0; i < count; ++i) {
      if (!(time(positions[i]) <= now)) refuse_times(node);
    }
  }

 private:
  Time time(int64_t position) const {
    const Numbers& time = relation_.time;
    if (!relation_.is_time_at_source) return time.get<Time>(position);
    const Numbers& ids = relation_.edges.ids;
    return time.get<Time>(checked_id(ids.name, ids.id(position), time.size));
  }

  [[noreturn]] __attribute__((noinline)) void refuse_times(int64_t node) const {
    throw std::invalid_argument(relation_.time.name + " is not sorted, or is NaN, among the edges" +
                                " of node " + std::to_string(node) + " in " +
                                relation_.edges.ids.name +
                                "; expected each node's edges from the earliest to the latest");
  }

  [[noreturn]] __attribute__((noinline)) void refuse_weight(double weight) const {
    throw std::invalid_argument(relation_.weight.name + " holds " + std::to_string(weight) +
                                "; expected weights from 0 up, with a finite sum");
  }

  const SampleJob& job_;
  const Relation& relation_;
  const Numbers& now_;
  const int64_t fanout_;
};

}  // namespace gnnreduce
