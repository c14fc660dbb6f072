#include "engine.h"

namespace gnnreduce::GNNREDUCE_ISA {

// Constant data: nothing compiled for this instruction set runs until it has been chosen.
extern constinit const Engine kEngine{
    aggregate,    pairwise,         attention,      additive_backward, dense,  gather,
    unsorted_sum, scatter_elements, place_elements, gather_elements,   scan,   equal,
    group,        expand,           run_program,    sum_few_edges,     search, farthest,
    polynomial,
};

}  // namespace gnnreduce::GNNREDUCE_ISA
