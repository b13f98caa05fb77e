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
    cpu_limits: {batch: 2, n: 192}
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
