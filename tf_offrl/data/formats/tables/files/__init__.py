"""From files and frames to sheets: named columns whose cells are not yet interpreted."""
