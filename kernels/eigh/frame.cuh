// How large a matrix can be in the frame that the survey chooses.
#pragma once

// The entries are below 1; above kRoomyOrder, below 2^-kHeadroomBits. Otherwise the reduction,
// whose numbers reach 4n times the largest entry, could overflow fp16.
constexpr int kRoomyOrder = 4096, kHeadroomBits = 2;
constexpr int kLargestNorm = (1 << 16) >> kHeadroomBits;  // As n is below 2^16.
