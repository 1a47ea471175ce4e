//! Pictures of strokes with text on top, saved as SVG or PNG.

use std::fmt::{self, Display};
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::Path;

use resvg::{tiny_skia, usvg};
use skrifa::{FontRef, MetadataProvider};

use super::raster::{Pen, draw_segment};
use crate::io::{check_writable, has_extension, write_atomically};
use crate::problem::Point;
use crate::{Error, Result};

/// Viewers are slow on very long paths.
const MAX_POLYLINE_SEGMENTS: usize = 2000;
const MAX_PATH_DOTS: usize = 500;

pub struct Picture {
    /// In pixels.
    size: [u32; 2],
    /// Of all strokes.
    points: Vec<Point>,
    strokes: Vec<Stroke>,
    /// SVG elements above the strokes.
    markers: String,
    labels: Vec<Label>,
}

struct Stroke {
    pen: Pen,
    /// Whether this is a polyline. Otherwise each point is a dot.
    is_connected: bool,
    point_range: Range<usize>,
}

struct Label {
    position: Point,
    font_size: f64,
    anchor: &'static str,
    text: String,
    /// Replaces `text` in a PNG if the font lacks one of its characters.
    fallback: Option<String>,
}

/// Fails now if saving a picture at `path` would.
pub fn check_picture(path: &Path) -> Result<()> {
    if !has_extension(path, "png") && !has_extension(path, "svg") {
        return Err(Error::in_file(path, "the name of a picture must end in .png or .svg"));
    }
    check_writable(path)
}

impl Picture {
    /// In pixels.
    pub(super) fn new(size: [f64; 2]) -> Self {
        Self {
            size: size.map(|side| side.ceil() as u32),
            points: Vec::new(),
            strokes: Vec::new(),
            markers: String::new(),
            labels: Vec::new(),
        }
    }

    /// A black square with a white outline.
    pub(super) fn add_marker(&mut self, center: Point, side: f64) {
        let [x, y] = center.map(|coordinate| coordinate - side / 2.0);
        self.markers += &format!(
            "<path fill=\"black\" stroke=\"white\" d=\"M{x:.1} {y:.1}h{side:.1}v{side:.1}h-{side:.1}z\"/>\n"
        );
    }

    /// `anchor` is start, middle or end. A PNG omits the characters that its font lacks.
    pub(super) fn add_text(&mut self, position: Point, font_size: f64, anchor: &'static str, text: &str) {
        let text = text.replace(|c: char| c.is_control() || c == '\u{fffe}' || c == '\u{ffff}', " ");
        self.labels.push(Label { position, font_size, anchor, text, fallback: None });
    }

    /// Centered text. A PNG shows `fallback` instead if its font lacks a character of `text`.
    pub(super) fn add_label(&mut self, position: Point, font_size: f64, text: &str, fallback: String) {
        self.add_text(position, font_size, "middle", text);
        self.labels.last_mut().expect("a label was added").fallback = Some(fallback);
    }

    pub(super) fn add_polyline(&mut self, points: &[Point], pen: Pen) {
        if points.len() > 1 {
            self.add_stroke(points, pen, true);
        }
    }

    /// The width of `pen` is the diameter.
    pub(super) fn add_dots(&mut self, points: &[Point], pen: Pen) {
        self.add_stroke(points, pen, false);
    }

    fn add_stroke(&mut self, points: &[Point], pen: Pen, is_connected: bool) {
        let first_index = self.points.len();
        self.points.extend(points);
        self.strokes.push(Stroke { pen, is_connected, point_range: first_index..self.points.len() });
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        if has_extension(path, "svg") {
            return write_atomically(path, |out| self.write_svg(&mut BufWriter::new(out)));
        }
        let pixmap = self.rasterize()?;
        write_atomically(path, |out| {
            // Every pixel is opaque, so the premultiplied colors are the plain ones.
            let mut encoder = png::Encoder::new(out, pixmap.width(), pixmap.height());
            encoder.set_color(png::ColorType::Rgba);
            encoder.set_compression(png::Compression::Fastest);
            let mut writer = encoder.write_header()?;
            writer.write_image_data(pixmap.data())?;
            Ok(writer.finish()?)
        })
    }

    fn format_svg_tag(&self) -> String {
        let [width, height] = self.size;
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" \
             font-family=\"DejaVu Sans, Verdana, sans-serif\" fill=\"none\" stroke-linejoin=\"round\">"
        )
    }

    fn write_svg(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{}\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>", self.format_svg_tag())?;
        for stroke in &self.strokes {
            stroke.write_svg(out, &self.points[stroke.point_range.clone()])?;
        }
        write!(out, "{}", self.markers)?;
        self.labels.iter().try_for_each(|label| writeln!(out, "{}", label.format_svg(&label.text)))?;
        writeln!(out, "</svg>")?;
        out.flush()
    }

    fn rasterize(&self) -> Result<tiny_skia::Pixmap> {
        let mut pixmap = tiny_skia::Pixmap::new(self.size[0], self.size[1]).expect("the size is moderate");
        pixmap.fill(tiny_skia::Color::WHITE);
        for stroke in &self.strokes {
            for ends in self.points[stroke.point_range.clone()].windows(1 + usize::from(stroke.is_connected))
            {
                draw_segment(&mut pixmap, [ends[0], ends[ends.len() - 1]], stroke.pen);
            }
        }
        let labels: String =
            self.labels.iter().map(|label| label.format_svg(&label.get_renderable_text())).collect();
        let font = usvg::FontdbResolver::new(|| {
            let mut fonts = usvg::fontdb::Database::new();
            fonts.load_font_data(dejavu::sans::regular().to_vec());
            fonts
        });
        let overlay = usvg::Tree::from_str(
            &format!("{}{}{labels}</svg>", self.format_svg_tag(), self.markers),
            &usvg::Options::default(),
            &usvg::Resolvers { font: &font, ..Default::default() },
        );
        resvg::render(
            &overlay.map_err(Error::failure)?,
            tiny_skia::Transform::identity(),
            &mut pixmap.as_mut(),
        );
        Ok(pixmap)
    }
}

impl Stroke {
    fn write_svg(&self, out: &mut impl Write, points: &[Point]) -> io::Result<()> {
        let color = u32::from_be_bytes([0, self.pen.color[0], self.pen.color[1], self.pen.color[2]]);
        let width = Decimal(self.pen.width);
        if self.is_connected {
            let opacity = self.pen.opacity;
            for start in (0..points.len() - 1).step_by(MAX_POLYLINE_SEGMENTS) {
                write!(
                    out,
                    r##"<polyline stroke="#{color:06x}" stroke-width="{width}" stroke-opacity="{opacity}" points=""##
                )?;
                for &[x, y] in points[start..].iter().take(MAX_POLYLINE_SEGMENTS + 1) {
                    write!(out, "{},{} ", Decimal(x), Decimal(y))?;
                }
                writeln!(out, "\"/>")?;
            }
        } else {
            for chunk in points.chunks(MAX_PATH_DOTS) {
                write!(
                    out,
                    r##"<path stroke="#{color:06x}" stroke-width="{width}" stroke-linecap="round" d=""##
                )?;
                chunk.iter().try_for_each(|&[x, y]| write!(out, "M{} {}h.01", Decimal(x), Decimal(y)))?;
                writeln!(out, "\"/>")?;
            }
        }
        Ok(())
    }
}

/// Displays a length of 0 or more with one decimal, several times as fast as `{:.1}`.
struct Decimal(f64);

impl Display for Decimal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let tenths = (self.0 * 10.0 + 0.5) as u32;
        write!(formatter, "{}.{}", tenths / 10, tenths % 10)
    }
}

impl Label {
    /// A white outline keeps `text` legible over lines.
    fn format_svg(&self, text: &str) -> String {
        let Self { position: [x, y], font_size, anchor, .. } = *self;
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let outline_width = font_size / 5.0;
        format!(
            r##"<text x="{x:.1}" y="{y:.1}" font-size="{font_size:.1}" text-anchor="{anchor}" fill="#222" stroke="white" stroke-width="{outline_width:.1}" paint-order="stroke">{text}</text>"##
        )
    }

    /// Text for which the PNG's font has every glyph.
    fn get_renderable_text(&self) -> String {
        let charmap = FontRef::new(dejavu::sans::regular()).expect("the font is valid").charmap();
        let supported: String = self.text.chars().filter(|&c| charmap.map(c).is_some()).collect();
        match &self.fallback {
            _ if supported == self.text => supported,
            Some(fallback) => fallback.clone(),
            // A title is "NAME: DETAILS", and all of the name may be gone.
            None => supported.trim_start_matches([':', ' ']).to_owned(),
        }
    }
}
