// A graph in compressed rows. Unlike a plan, its arrays may be the caller's, or a mapped file, so
// every value is checked as it is read: std::out_of_range names a bad one.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace gnnreduce {

[[noreturn]] inline void refuse_id(const std::string& name, int64_t id, int64_t count) {
  const bool is_known = count != INT64_MAX;
  throw std::out_of_range(name + " holds " + std::to_string(id) + "; expected ids from 0" +
                          (is_known ? " to " + std::to_string(count - 1) : ""));
}

inline int64_t checked_id(const std::string& name, int64_t id, int64_t count) {
  if (uint64_t(id) >= uint64_t(count)) refuse_id(name, id, count);
  return id;
}

// Contiguous float32, float64, int32 or int64 values, or none.
struct Numbers {
  const void* data = nullptr;
  int64_t size = 0;
  bool is_floating = false, wide = false;
  std::string name;

  template <class T>
  T get(int64_t at) const {
    if (is_floating) {
      return wide ? T(static_cast<const double*>(data)[at])
                  : T(static_cast<const float*>(data)[at]);
    }
    return wide ? T(static_cast<const int64_t*>(data)[at])
                : T(static_cast<const int32_t*>(data)[at]);
  }
  int64_t id(int64_t at) const {
    return wide ? static_cast<const int64_t*>(data)[at] : static_cast<const int32_t*>(data)[at];
  }
  void prefetch(int64_t at) const {
    __builtin_prefetch(static_cast<const char*>(data) + (wide ? 8 : 4) * at);
  }
};

// A row's stretch of the edges.
struct Span {
  int64_t start, degree;
};

struct Adjacency {
  Numbers indptr, ids;
  int64_t columns;  // every id is below this

  int64_t rows() const { return indptr.size - 1; }
  int64_t id(int64_t position) const { return checked_id(ids.name, ids.id(position), columns); }

  Span span(int64_t row) const {
    if (row >= rows()) refuse("has no entry for node ", row);
    const int64_t start = indptr.id(row), end = indptr.id(row + 1);
    if (start < 0 || end < start || end > ids.size) refuse("is out of order at node ", row);
    return {start, end - start};
  }

 private:
  [[noreturn]] __attribute__((noinline)) void refuse(const char* fault, int64_t row) const {
    throw std::out_of_range(indptr.name + " " + fault + std::to_string(row) + "; expected " +
                            "pointers that rise from 0 to " + std::to_string(ids.size));
  }
};

// A byte that threads share. All who set it set the same value.
inline uint8_t read_flag(const uint8_t* flag) { return __atomic_load_n(flag, __ATOMIC_RELAXED); }
inline void set_flag(uint8_t* flag, uint8_t value) {
  __atomic_store_n(flag, value, __ATOMIC_RELAXED);
}

}  // namespace gnnreduce
