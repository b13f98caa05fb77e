// The barrier of all blocks of a cooperative launch.
#pragma once
#define _CG_LIMIT_INCLUDED_DEPENDENCIES  // Leaves out libcu++, which takes seconds to compile.
#include <cooperative_groups.h>

__device__ __forceinline__ void grid_sync() { cooperative_groups::this_grid().sync(); }
