-- A notebook links to others by their paths, which works in Jupyter. This filter makes the same
-- links work on the site and in the README, links each public name to its docstring, and tidies
-- two of quarto's habits.

local on_site = quarto.doc.is_format("html") and not quarto.doc.is_format("markdown")
local root = quarto.project.directory
local here = pandoc.path.directory(quarto.doc.input_file)

-- The anchors of the reference page, by the name that each documents.
local function public_names()
  local anchors = {}
  for line in io.lines(pandoc.path.join({ root, "reference.qmd" })) do
    local name, anchor = line:match("^#+ `([%w_.]+)` {#(%S+) %.public}")
    if name then anchors[name] = anchor end
  end
  return anchors
end

local function first_notebook(folder)
  local names = pandoc.system.list_directory(pandoc.path.join({ here, folder }))
  table.sort(names)
  return names[1]:match("%.ipynb$") and folder .. names[1] or first_notebook(folder .. names[1] .. "/")
end

local function relink(link)
  local target = link.target
  if target:match("^%a+:") or target:match("^#") then return nil end
  if not on_site then -- the Markdown files sit one folder above the notebooks
    if target:match("^reference%.qmd") then return link.content end
    link.target = target:match("^%.%./(.*)") or "nbs/" .. target
  elseif here == root and target:match("^%.%./") then -- a file that the site does not hold
    return link.content
  elseif target:match("/$") then
    link.target = first_notebook(target)
  end
  return link
end

local anchors = on_site and public_names() or {}

local function link_name(code)
  local anchor = anchors[code.text:match("^([%w_.]+)$") or code.text:match("^([%w_.]+)%(.*%)$")]
  return anchor and pandoc.Link(code, "/reference.qmd#" .. anchor), false
end

local function leave(element) return element, false end

-- Quarto fetches scripts for widgets on every page with a table. There are no widgets here.
local function without_widget_scripts(meta)
  local kept = pandoc.List()
  for _, blocks in ipairs(meta["header-includes"] or {}) do
    kept:insert(pandoc.Blocks(blocks):walk({
      RawBlock = function(raw) return raw.text:find("define('jquery'", 1, true) and {} or nil end,
    }))
  end
  meta["header-includes"] = kept
  return meta
end

-- Pandoc gives the columns of a long Markdown table equal widths. The browser divides them better.
local function natural_widths(grid)
  grid.colspecs = grid.colspecs:map(function(column) return { column[1] } end)
  return grid
end

return {
  { Link = relink, Table = on_site and natural_widths or nil, Meta = on_site and without_widget_scripts or nil },
  { traverse = "topdown", Meta = leave, Header = leave, Link = leave, Code = link_name },
}
