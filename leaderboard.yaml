# The boards that come with popkit; docs/boards.md describes each key.
# The eigh and cholesky problems, with their cases and gates, are GPU MODE's:
# https://github.com/gpu-mode/reference-kernels
version: 1
boards:
  eigh:
    description: Batched symmetric eigendecomposition
    gpu: B200
    task: task/eigh.py
    reference: reference/eigh.py
    entry: kernels/eigh/entry.py
    bundle: submissions/eigh.py
    baseline_entry: kernels/baselines/eigh.py
    baseline: submissions/baselines/eigh.py
    ranking_by: geom
    timeouts: {test: 480, benchmark: 900, ranked: 900}
    timing: {first_seed_offset: 42, warm_up: every}
    cpu_limits: {batch: 2, n: 352}
    tests:
      - {batch: 20, n: 32, cond: 1, seed: 53124}
      - {batch: 40, n: 176, cond: 1, seed: 3321}
      - {batch: 40, n: 352, cond: 1, seed: 1200}
      - {batch: 16, n: 512, cond: 2, seed: 32523}
      - {batch: 4, n: 1024, cond: 2, seed: 4327}
      - {batch: 2, n: 2048, cond: 1, seed: 224466}
      - {batch: 16, n: 512, cond: 4, seed: 32524, case: spectrum}
      - {batch: 16, n: 512, cond: 2, seed: 32525, case: psd}
      - {batch: 16, n: 512, cond: 0, seed: 32526, case: rankdef}
      - {batch: 16, n: 512, cond: 0, seed: 32527, case: nearrank}
      - {batch: 16, n: 512, cond: 0, seed: 32528, case: repeated}
      - {batch: 16, n: 512, cond: 0, seed: 32529, case: clustered}
      - {batch: 16, n: 512, cond: 0, seed: 32530, case: band}
      - {batch: 16, n: 512, cond: 0, seed: 32531, case: rowscale}
      - {batch: 4, n: 1024, cond: 4, seed: 4328, case: spectrum}
      - {batch: 4, n: 1024, cond: 0, seed: 4329, case: rankdef}
      - {batch: 4, n: 1024, cond: 0, seed: 4330, case: clustered}
      - {batch: 2, n: 2048, cond: 2, seed: 224467, case: mixed}
      - {batch: 1, n: 4096, cond: 1, seed: 75343, case: diagonal}
      - {batch: 16, n: 512, cond: 2, seed: 32532, case: mixed}
      - {batch: 4, n: 1024, cond: 2, seed: 4331, case: mixed}
      - {batch: 16, n: 512, cond: 0, seed: 920001, case: lapack_zero}
      - {batch: 16, n: 512, cond: 0, seed: 920002, case: lapack_identity}
      - {batch: 16, n: 512, cond: 0, seed: 920003, case: lapack_diag_even_spectrum}
      - {batch: 16, n: 512, cond: 0, seed: 920004, case: lapack_diag_geometric_spectrum}
      - {batch: 16, n: 512, cond: 0, seed: 920005, case: lapack_diag_clustered_spectrum}
      - {batch: 16, n: 512, cond: 0, seed: 920006, case: lapack_diag_geometric_high_magnitude}
      - {batch: 16, n: 512, cond: 0, seed: 920007, case: lapack_diag_geometric_low_magnitude}
      - {batch: 16, n: 512, cond: 0, seed: 920008, case: lapack_dense_even_spectrum}
      - {batch: 16, n: 512, cond: 0, seed: 920009, case: lapack_dense_geometric_spectrum}
      - {batch: 4, n: 1024, cond: 0, seed: 920010, case: lapack_dense_clustered_spectrum}
      - {batch: 4, n: 1024, cond: 0, seed: 920011, case: lapack_dense_even_high_magnitude}
      - {batch: 4, n: 1024, cond: 0, seed: 920012, case: lapack_dense_even_low_magnitude}
      - {batch: 4, n: 1024, cond: 0, seed: 920013, case: lapack_random_symmetric}
      - {batch: 4, n: 1024, cond: 0, seed: 920014, case: lapack_random_symmetric_high_magnitude}
      - {batch: 4, n: 1024, cond: 0, seed: 920015, case: lapack_random_symmetric_low_magnitude}
      - {batch: 4, n: 1024, cond: 0, seed: 920016, case: lapack_band_even_spectrum}
      - {batch: 4, n: 1024, cond: 0, seed: 920017, case: lapack_band_even_high_magnitude}
      - {batch: 4, n: 1024, cond: 0, seed: 920018, case: lapack_band_even_low_magnitude}
    benchmarks:
      - {batch: 20, n: 32, cond: 1, seed: 43214}
      - {batch: 40, n: 176, cond: 1, seed: 423011}
      - {batch: 40, n: 352, cond: 1, seed: 123456}
      - {batch: 640, n: 512, cond: 2, seed: 1029}
      - {batch: 60, n: 1024, cond: 2, seed: 75342}
      - {batch: 8, n: 2048, cond: 1, seed: 224466}
      - {batch: 640, n: 512, cond: 2, seed: 770001, case: mixed}
      - {batch: 60, n: 1024, cond: 2, seed: 770002, case: mixed}
      - {batch: 640, n: 512, cond: 0, seed: 770003, case: rankdef}
      - {batch: 640, n: 512, cond: 0, seed: 770004, case: clustered}
      - {batch: 60, n: 1024, cond: 0, seed: 770005, case: nearrank}
      - {batch: 640, n: 512, cond: 0, seed: 780001, case: lapack_dense_even_spectrum}
      - {batch: 60, n: 1024, cond: 0, seed: 780007, case: lapack_dense_geometric_spectrum}

  cholesky:
    description: Batched Cholesky factorisation
    gpu: B200
    task: task/cholesky.py
    reference: reference/cholesky.py
    entry: kernels/cholesky/entry.py
    bundle: submissions/cholesky.py
    baseline_entry: kernels/baselines/cholesky.py
    baseline: submissions/baselines/cholesky.py
    ranking_by: geom
    timeouts: {test: 240, benchmark: 600, ranked: 1200}
    timing: {first_seed_offset: 0, warm_up: first}
    cpu_limits: {batch: 2, n: 512}
    tests:
      - {batch: 16, n: 32, cond: 2, seed: 53124}
      - {batch: 16, n: 64, cond: 2, seed: 53125}
      - {batch: 16, n: 128, cond: 2, seed: 3321}
      - {batch: 8, n: 256, cond: 2, seed: 94010}
      - {batch: 4, n: 512, cond: 2, seed: 32523}
      - {batch: 2, n: 1024, cond: 2, seed: 4327}
      - {batch: 1, n: 2048, cond: 2, seed: 224466}
      - {batch: 8, n: 128, cond: 5, seed: 1200, case: spectrum}
      - {batch: 8, n: 128, cond: 5, seed: 1201, case: diagonal}
      - {batch: 32, n: 32, cond: 5, seed: 1202, case: spectrum}
      - {batch: 32, n: 32, cond: 5, seed: 1203, case: diagonal}
      - {batch: 16, n: 64, cond: 5, seed: 1204, case: spectrum}
      - {batch: 16, n: 64, cond: 5, seed: 1205, case: diagonal}
      - {batch: 4, n: 256, cond: 4, seed: 32524, case: lowrank}
      - {batch: 4, n: 512, cond: 4, seed: 32525, case: rowscale}
      - {batch: 4, n: 512, cond: 1, seed: 32526, case: tridiagonal}
      - {batch: 2, n: 1024, cond: 4, seed: 4330, case: lowrank}
    benchmarks:
      - {batch: 4096, n: 32, cond: 2, seed: 41032}
      - {batch: 1024, n: 64, cond: 2, seed: 41064}
      - {batch: 256, n: 128, cond: 2, seed: 41128}
      - {batch: 64, n: 256, cond: 2, seed: 41256}
      - {batch: 16, n: 512, cond: 2, seed: 41512}
      - {batch: 640, n: 512, cond: 2, seed: 510512}
      - {batch: 4, n: 1024, cond: 2, seed: 42024}
      - {batch: 60, n: 1024, cond: 2, seed: 511024}
      - {batch: 2, n: 2048, cond: 2, seed: 44048}
      - {batch: 8, n: 2048, cond: 2, seed: 512048}
      - {batch: 1, n: 4096, cond: 2, seed: 48096}
      - {batch: 2, n: 4096, cond: 2, seed: 514096}
      - {batch: 1, n: 8192, cond: 2, seed: 48192}
      - {batch: 1, n: 16384, cond: 2, seed: 48284}
      - {batch: 1, n: 32768, cond: 2, seed: 48368}
  heev:
    description: Batched Hermitian eigendecomposition of small matrices
    gpu: H100
    hosted: false
    task: task/heev.py
    reference: reference/heev.py
    entry: kernels/heev/entry.py
    bundle: submissions/heev.py
    baseline_entry: kernels/baselines/eigh.py
    baseline: submissions/baselines/heev.py
    ranking_by: geom
    timeouts: {test: 240, benchmark: 600, ranked: 900}
    cpu_limits: {batch: 3}
    tests:
      - {batch: 37, n: 1, cond: 0, seed: 6100}
      - {batch: 37, n: 3, cond: 1, seed: 6101}
      - {batch: 37, n: 8, cond: 2, seed: 6102, case: mixed}
      - {batch: 37, n: 13, cond: 4, seed: 6103, case: psd}
      - {batch: 37, n: 16, cond: 0, seed: 6104, case: repeated}
      - {batch: 37, n: 21, cond: 0, seed: 6105, case: wilkinson}
      - {batch: 37, n: 32, cond: 1, seed: 6106}
      - {batch: 37, n: 32, cond: 0, seed: 6107, case: clustered}
      - {batch: 37, n: 33, cond: 2, seed: 6108, case: rankdef}
      - {batch: 37, n: 64, cond: 4, seed: 6109, case: mixed}
      - {batch: 37, n: 64, cond: 1, seed: 6110, case: huge}
      - {batch: 37, n: 24, cond: 1, seed: 6111, case: tiny}
      - {batch: 37, n: 40, cond: 8, seed: 6112, case: diagonal}
      - {batch: 37, n: 5, cond: 0, seed: 6113, case: zero}
      - {batch: 500, n: 32, cond: 2, seed: 6114, case: mixed, dtype: float32}
      - {batch: 37, n: 50, cond: 6, seed: 6115, case: spectrum, dtype: float32}
      - {batch: 37, n: 7, cond: 2, seed: 6116, case: mixed, dtype: float64}
      - {batch: 37, n: 64, cond: 1, seed: 6117, dtype: float64}
      - {batch: 37, n: 16, cond: 0, seed: 6118, case: rankone, dtype: complex128}
      - {batch: 37, n: 31, cond: 0, seed: 6119, case: clustered, dtype: complex128}
      - {batch: 37, n: 64, cond: 2, seed: 6120, case: mixed, dtype: complex128}
    benchmarks:
      - {batch: 32, n: 3, cond: 0, seed: 6200}
      - {batch: 32, n: 8, cond: 0, seed: 6201}
      - {batch: 32, n: 16, cond: 0, seed: 6202}
      - {batch: 32, n: 32, cond: 0, seed: 6203}
      - {batch: 32, n: 64, cond: 0, seed: 6204}
      - {batch: 4096, n: 3, cond: 0, seed: 6205}
      - {batch: 4096, n: 8, cond: 0, seed: 6206}
      - {batch: 4096, n: 16, cond: 0, seed: 6207}
      - {batch: 4096, n: 32, cond: 0, seed: 6208}
      - {batch: 4096, n: 64, cond: 0, seed: 6209}
  svd:
    description: Batched singular value decomposition of small matrices
    gpu: H100
    hosted: false
    task: task/svd.py
    reference: reference/svd.py
    entry: kernels/svd/entry.py
    bundle: submissions/svd.py
    baseline_entry: kernels/baselines/svd.py
    baseline: submissions/baselines/svd.py
    ranking_by: geom
    timeouts: {test: 240, benchmark: 600, ranked: 900}
    cpu_limits: {batch: 3}
    tests:
      - {batch: 37, n: 1, cond: 0, seed: 6300}
      - {batch: 37, n: 3, cond: 0, seed: 6301}
      - {batch: 37, m: 2, n: 4, cond: 2, seed: 6302, case: mixed}
      - {batch: 37, n: 8, cond: 6, seed: 6303, case: graded}
      - {batch: 37, m: 9, n: 16, cond: 6, seed: 6304, case: graded}
      - {batch: 37, m: 30, n: 5, cond: 0, seed: 6305, case: duplicates}
      - {batch: 37, n: 32, cond: 0, seed: 6306}
      - {batch: 37, n: 31, cond: 0, seed: 6307, case: sparse}
      - {batch: 37, m: 13, n: 64, cond: 2, seed: 6308, case: rankdef}
      - {batch: 37, n: 64, cond: 4, seed: 6309, case: mixed}
      - {batch: 37, m: 40, n: 33, cond: 1, seed: 6310, case: huge}
      - {batch: 37, m: 7, n: 20, cond: 1, seed: 6311, case: tiny}
      - {batch: 37, m: 6, n: 5, cond: 0, seed: 6312, case: zero}
      - {batch: 37, n: 3, cond: 2, seed: 6313, case: mixed, dtype: complex64}
      - {batch: 37, m: 24, n: 17, cond: 0, seed: 6314, case: repeated, dtype: complex64}
      - {batch: 37, m: 48, n: 64, cond: 0, seed: 6315, case: clustered, dtype: complex64}
      - {batch: 37, n: 16, cond: 12, seed: 6316, case: rowgraded, dtype: float64}
      - {batch: 37, m: 64, n: 40, cond: 14, seed: 6317, case: graded, dtype: float64}
      - {batch: 37, m: 5, n: 8, cond: 0, seed: 6318, case: rankone, dtype: complex128}
      - {batch: 37, n: 32, cond: 8, seed: 6319, case: spectrum, dtype: complex128}
      - {batch: 37, n: 64, cond: 2, seed: 6320, case: mixed, dtype: complex128}
    benchmarks:
      - {batch: 32, n: 3, cond: 0, seed: 6400}
      - {batch: 32, n: 8, cond: 0, seed: 6401}
      - {batch: 32, n: 16, cond: 0, seed: 6402}
      - {batch: 32, n: 32, cond: 0, seed: 6403}
      - {batch: 32, n: 64, cond: 0, seed: 6404}
      - {batch: 4096, n: 3, cond: 0, seed: 6405}
      - {batch: 4096, n: 8, cond: 0, seed: 6406}
      - {batch: 4096, n: 16, cond: 0, seed: 6407}
      - {batch: 4096, n: 32, cond: 0, seed: 6408}
      - {batch: 4096, n: 64, cond: 0, seed: 6409}
