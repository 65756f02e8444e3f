// Bilinear sampling with zeros outside the map, as in `rust_src/cpu/bilinear/mod.rs`.
#pragma once
#include "common.cuh"

// Its four corners are the pixel at (top, left), the one to its right, and the two below.
template <class F> struct Bilinear {
    int top, left;
    F down, right, scale;
    bool reads[4];  // whether each corner is on the map

    // At exactly -1 a sample is zero but has a slope, so it counts as inside only `for_gradient`.
    DEVICE void place(F y, F x, F factor, u32 height, u32 width, bool for_gradient) {
        bool inside = (for_gradient ? y >= -1 && x >= -1 : y > -1 && x > -1) && y < F(height) && x < F(width);
        F outside = y == y && x == x ? F(0) : not_a_number<F>();
        top = inside ? int(floor(y)) : 0, left = inside ? int(floor(x)) : 0;
        down = inside ? y - floor(y) : outside, right = inside ? x - floor(x) : outside;
        scale = factor;
        for (int k = 0; k < 4; k++) reads[k] = inside && u32(top + k / 2) < height && u32(left + k % 2) < width;
    }

    DEVICE F weight(int corner) const { return (corner / 2 ? down : 1 - down) * scale * (corner % 2 ? right : 1 - right); }

    // The gradients of y, x and the factor. `dots` has the products of the sample's gradient with each corner.
    DEVICE void gradients(const F (&dots)[4], F& of_y, F& of_x, F& of_factor) const {
        F upper = dots[0] * (1 - right) + dots[1] * right, lower = dots[2] * (1 - right) + dots[3] * right;
        of_y = (lower - upper) * scale;
        of_x = ((dots[1] - dots[0]) * (1 - down) + (dots[3] - dots[2]) * down) * scale;
        of_factor = upper * (1 - down) + lower * down;
    }
};
