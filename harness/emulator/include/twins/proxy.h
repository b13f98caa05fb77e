// CPU twin of proxy.cuh. The emulator has one view of memory.
#pragma once

inline void fence_proxy_async_global() {}
