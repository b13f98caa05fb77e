#pragma once
#include <emu/torch.h>
