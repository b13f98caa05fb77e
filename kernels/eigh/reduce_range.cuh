// What the host tells a launch of the blocked reduction.
#pragma once
#include "reduce_layout.cuh"

// One launch's work. The reduction from `size` tiles on is cut into slices, which end at multiples
// of 4, and item s * batch + b is slice s of matrix b. Below, side is a matrix's tiles, rounded up
// to a multiple of 4.
struct BlockedRange {
  const float* scale;  // Zero for a matrix that is not to be reduced.
  const float* norms;  // Bounds on the 2-norms; if null, n is taken for that.
  Tile* tiles;         // (batch, side, side, 32).
  uint4* panels;       // (batch, side) of PanelTile, through which a cluster shares its panel.
  int batch, n, size, slice_tiles, first_item;
};
