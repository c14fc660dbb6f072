// A thread owns a stretch of atoms. It goes over them twice: to count their images, and to write.

#include <cmath>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "../cpu/runtime/failures.h"
#include "jobs.h"

namespace gnnreduce {
namespace {

constexpr int64_t kAtomsPerTask = 2048, kMostImages = INT32_MAX - 1;

// An atom's shifts along one axis: the range of its images', and the one that is in the cell.
struct Shifts {
  int64_t first, last, home, now;
};

// Without SSE4, std::floor is a call.
int64_t floor_of(double value) { return int64_t(value) - (value < int64_t(value)); }

[[noreturn]] void refuse_count() {
  throw std::length_error(
      "r reaches over 2**31 images of the atoms; expected a cell that is not so much smaller than "
      "r, in the same unit");
}

// Calls visit(atom, its position, its cell, its shifts on each axis).
template <class Visit>
void each_atom(const ImageJob& job, Visit visit) {
  const int64_t dims = job.atoms.dims, count = job.atoms.ptr[job.atoms.count];
  parallel_pieces(
      count, kAtomsPerTask, threads_for(64 * count), [&](int64_t begin, int64_t end, int64_t) {
        std::vector<Shifts> axes(dims);
        job.atoms.each_part(begin, end, [&](int64_t cloud, int64_t from, int64_t to) {
          for (int64_t atom = from; atom < to; ++atom) {
            const double* const pos = static_cast<const double*>(job.atoms.points) + atom * dims;
            for (int64_t axis = 0, row = cloud * dims; axis < dims; ++axis, ++row) {
              const double cells = std::inner_product(pos, pos + dims, job.duals + row * dims, 0.0);
              const double reach = job.reach[row];
              if (!(reach < kMostImages)) refuse_count();
              if (!(std::abs(cells) + reach < job.most_shift)) {
                throw std::length_error(
                    "pos or r spans more cells than the dtype of cell can count");
              }
              const int64_t first = -floor_of(cells + reach), last = floor_of(1 + reach - cells);
              axes[axis] = reach > 0 ? Shifts{first, last, -floor_of(cells), first} : Shifts{};
            }
            visit(atom, pos, job.cells + cloud * dims * dims, axes);
          }
        });
      });
}

}  // namespace

void images(const ImageJob& job) {
  const int64_t dims = job.atoms.dims, count = job.atoms.ptr[job.atoms.count];
  each_atom(job, [&](int64_t atom, const double*, const double*, std::vector<Shifts>& axes) {
    double images = 1;
    for (const Shifts& axis : axes) images *= axis.last - axis.first + 1;
    job.starts[atom + 1] = std::min<double>(images, kMostImages + 1);
  });
  job.starts[0] = 0;
  std::partial_sum(job.starts, job.starts + count + 1, job.starts);
  if (job.starts[count] > kMostImages) refuse_count();

  const Addresses out = job.allocate(job.starts[count]);
  int64_t* const atoms = reinterpret_cast<int64_t*>(out[0]);
  double* const places = reinterpret_cast<double*>(out[1]);
  double* const shifts = reinterpret_cast<double*>(out[2]);
  each_atom(job, [&](int64_t atom, const double* pos, const double* cell,
                     std::vector<Shifts>& axes) {
    for (int64_t image = job.starts[atom]; image < job.starts[atom + 1]; ++image) {
      bool is_home = true;
      for (int64_t dim = 0; dim < dims; ++dim) {
        double step = 0;
        for (int64_t axis = 0; axis < dims; ++axis)
          step += axes[axis].now * cell[axis * dims + dim];
        places[image * dims + dim] = pos[dim] + step, shifts[image * dims + dim] = axes[dim].now;
        is_home &= axes[dim].now == axes[dim].home;
      }
      atoms[image] = atom;
      if (is_home) job.own[atom] = image;
      for (int64_t axis = dims - 1; axis >= 0 && ++axes[axis].now > axes[axis].last; --axis) {
        axes[axis].now = axes[axis].first;
      }
    }
  });
}

}  // namespace gnnreduce
