//! Anti-aliased line segments with round caps, on an opaque RGBA image.
//!
//! A general path renderer takes microseconds for each segment, and a map can have millions.

use resvg::tiny_skia::Pixmap;

use crate::problem::Point;

/// Red, green and blue.
pub(super) type Color = [u8; 3];

#[derive(Clone, Copy)]
pub(super) struct Pen {
    pub color: Color,
    /// In pixels.
    pub width: f64,
    /// From 0 to 1.
    pub opacity: f64,
}

/// Blends `pen` into each pixel by the distance from the pixel's center to the segment. Equal ends give a disc.
pub(super) fn draw_segment(pixmap: &mut Pixmap, ends: [Point; 2], pen: Pen) {
    let [start, end] = ends.map(|point| point.map(|coordinate| coordinate as f32));
    let delta = [end[0] - start[0], end[1] - start[1]];
    let size = [pixmap.width() as usize, pixmap.height() as usize];
    let pixels = pixmap.data_mut().as_chunks_mut::<4>().0;
    // Coverage falls from 1 to 0 over the last pixel within this radius.
    let radius = pen.width as f32 / 2.0 + 0.5;
    let inverse_squared_length = 1.0 / (delta[0] * delta[0] + delta[1] * delta[1]).max(f32::EPSILON);
    // The pixels of `axis` whose centers are in `low..=high`. The casts saturate at 0.
    let get_range =
        |axis: usize, low: f32, high: f32| (low + 0.5) as usize..((high + 0.5) as usize).min(size[axis]);

    let major = usize::from(delta[1].abs() > delta[0].abs());
    let minor = 1 - major;
    let strides = [1, size[0]];
    let slope = if delta[major] == 0.0 { 0.0 } else { delta[minor] / delta[major] };
    let half_span = radius * (1.0 + slope * slope).sqrt();
    let low = start[major].min(end[major]) - radius;
    let high = start[major].max(end[major]) + radius;
    for major_index in get_range(major, low, high) {
        let major_offset = major_index as f32 + 0.5 - start[major];
        let center = start[minor] + slope * major_offset;
        for minor_index in get_range(minor, center - half_span, center + half_span) {
            let minor_offset = minor_index as f32 + 0.5 - start[minor];
            let projection = major_offset * delta[major] + minor_offset * delta[minor];
            let fraction = (projection * inverse_squared_length).clamp(0.0, 1.0);
            let squared_distance = (major_offset - fraction * delta[major]).powi(2)
                + (minor_offset - fraction * delta[minor]).powi(2);
            let coverage = (radius - squared_distance.sqrt()).clamp(0.0, 1.0);
            let pixel = &mut pixels[major_index * strides[major] + minor_index * strides[minor]];
            blend_pixel(pixel, pen.color, coverage * pen.opacity as f32);
        }
    }
}

fn blend_pixel(pixel: &mut [u8; 4], color: Color, alpha: f32) {
    let weight = (alpha * 256.0 + 0.5) as u32;
    for (channel, value) in pixel.iter_mut().zip(color) {
        *channel = ((u32::from(*channel) * (256 - weight) + u32::from(value) * weight + 128) >> 8) as u8;
    }
}
